"""The search along each axon as one Triton kernel, which stores nothing but the winners."""

import triton
import triton.language as tl
from torch import Tensor

# One program walks along one pixel's axon, with a tile of this many segments and stimuli.
STEPS, STIMULI = 16, 64


def strongest(
    fields: Tensor, segments: Tensor, sensitivity: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """(pixels, N) each: the largest magnitude along each axon, and its place on that axon.

    `fields` is (all segments, N), and `segments` and `sensitivity` are (pixels, longest axon).
    """
    (pixels, longest), count = segments.shape, fields.shape[1]
    peaks, places = fields.new_empty(pixels, count), segments.new_empty(pixels, count)
    tables = (segments, sensitivity, lengths)
    _walk[pixels, triton.cdiv(count, STIMULI)](
        fields, *tables, peaks, places, longest, count, STEPS, STIMULI, enable_fp_fusion=True
    )
    return peaks, places


@triton.jit
def _walk(  # type: ignore[no-untyped-def]
    fields, segments, sensitivity, lengths, peaks, places, longest, count,
    steps: tl.constexpr, stimuli: tl.constexpr,
):  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64)
    stimulus = tl.program_id(1) * stimuli + tl.arange(0, stimuli)
    length, wanted = tl.load(lengths + pixel).to(tl.int32), stimulus < count
    best = tl.zeros((steps, stimuli), tl.float32)
    place = tl.zeros((steps, stimuli), tl.int32)
    for first in range(0, length, steps):
        step = first + tl.arange(0, steps)
        entry, on_axon = pixel * longest + step, step < length
        segment = tl.load(segments + entry, on_axon, 0)
        field = tl.load(fields + segment[:, None] * count + stimulus[None, :], wanted[None, :], 0)
        value = tl.abs(field * tl.load(sensitivity + entry, on_axon, 0)[:, None])
        place = tl.where(value > best, step[:, None], place)
        best = tl.maximum(best, value)
    peak = tl.max(best, axis=0)
    winner = tl.min(tl.where(best < peak[None, :], longest, place), axis=0)
    tl.store(peaks + pixel * count + stimulus, peak, wanted)
    tl.store(places + pixel * count + stimulus, winner, wanted)
