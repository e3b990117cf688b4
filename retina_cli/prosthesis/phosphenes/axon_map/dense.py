"""The Axon Map as large tensor operations, which suits a GPU. Built from the kernel's geometry."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError
from retina_cli.core.resources import require_memory
from retina_cli.core.training.devices import runs_triton
from retina_cli.prosthesis.phosphenes.axon_map.geometry import BLOCK, DARK, Geometry
from retina_cli.prosthesis.phosphenes.blending import blended

VALUES_AT_ONCE = 1 << 27
# Past this the kernels, which skip the zeros of these tables, are the better way.
MOST_BYTES = 4e9


class DenseAxonMap(nn.Module):
    """Stimuli (N, electrodes) to percepts (N, pixels)."""

    def __init__(self, geometry: Geometry, electrodes: int, blending: np.ndarray) -> None:
        super().__init__()
        pixel, _, _, length = geometry.reaches.T
        counts = np.bincount(pixel, length, len(geometry.resting)).astype(np.int64)
        starts = np.r_[0, np.cumsum(geometry.blocks[:-1, 4])]
        _require_room(4 * int(starts[-1]) * electrodes + 12 * len(counts) * int(counts.max()))
        spread = np.zeros((starts[-1] + 1, electrodes), np.float32)
        for first, (start, end) in zip(starts, pairwise(geometry.blocks), strict=False):
            near = geometry.electrodes[start[1] : end[1]]
            mixing = geometry.mixing[start[2] : end[2]].reshape(len(near), -1)
            basis = geometry.basis[start[0] : end[0], : start[4]]
            spread[first : first + start[4], near] = (mixing @ basis).T
        segments, sensitivity, resting = _padded_axons(geometry, starts, counts)
        self.spread = nn.Buffer(torch.from_numpy(spread), persistent=False)
        self.segments = nn.Buffer(torch.from_numpy(segments), persistent=False)
        self.sensitivity = nn.Buffer(torch.from_numpy(sensitivity), persistent=False)
        self.lengths = nn.Buffer(torch.from_numpy(counts), persistent=False)
        self.resting = nn.Buffer(torch.from_numpy(resting), persistent=False)
        self.blending = nn.Buffer(torch.from_numpy(blending), persistent=False)

    def forward(self, stimuli: Tensor) -> Tensor:
        gathered = len(self.segments) if runs_triton(stimuli) else self.segments.numel()
        count = max(1, VALUES_AT_ONCE // max(gathered, len(self.spread)))
        with torch.autocast(stimuli.device.type, enabled=False):
            percepts = torch.cat([self._strongest(part) for part in stimuli.split(count)])
            return blended(self.blending, percepts)

    def _strongest(self, stimuli: Tensor) -> Tensor:
        fields = self.spread @ stimuli.T
        with torch.no_grad():
            peak, place = self._winners(fields)
            values = self._pick(fields, place)
        if not fields.requires_grad:
            return values.T
        sloping = place.where(peak > DARK * stimuli.abs().amax(dim=1), self.resting[:, None])
        slopes = self._pick(fields, sloping)
        return (values + (slopes - slopes.detach())).T

    def _winners(self, fields: Tensor) -> tuple[Tensor, Tensor]:
        if runs_triton(fields):
            from retina_cli.prosthesis.phosphenes.axon_map.gpu_kernel import strongest

            return strongest(fields, self.segments, self.sensitivity, self.lengths)
        return fields[self.segments].mul_(self.sensitivity[..., None]).abs_().max(dim=1)

    def _pick(self, fields: Tensor, place: Tensor) -> Tensor:
        return fields.gather(0, self.segments.gather(1, place)) * self.sensitivity.gather(1, place)


def _require_room(size: int) -> None:
    advice = "Use --device cpu, or lower --resolution."
    if size > MOST_BYTES:
        raise RetinaError(f"This Axon Map would take {size / 1e9:,.1f} GB on a GPU. {advice}")
    require_memory(2 * size, advice)


def _padded_axons(
    geometry: Geometry, starts: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's segments and sensitivities, and its resting place among them.

    The first two are (pixels, longest axon), padded with zeros. `starts` holds each block's first
    segment, and `counts` the length of each axon.
    """
    order = np.argsort(geometry.reaches[:, 0], kind="stable")
    pixel, block, first, length = geometry.reaches[order].T
    step = np.repeat(first - np.cumsum(length) + length, length) + np.arange(length.sum())
    entry = np.repeat(order, length) * BLOCK + step
    used = np.arange(max(1, counts.max())) < counts[:, None]
    segments, sensitivity = np.zeros(used.shape, np.int64), np.zeros(used.shape, np.float32)
    segments[used] = np.repeat(starts[block], length) + step
    sensitivity[used] = geometry.sensitivity.ravel()[entry]
    rests = np.zeros(used.shape, bool)
    rests[used] = entry == np.repeat(geometry.resting[pixel], length)
    return segments, sensitivity, rests.argmax(axis=1)
