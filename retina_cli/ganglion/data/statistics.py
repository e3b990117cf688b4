"""The ranges and means of a recording's pixels and responses, from an even sample of it."""

from dataclasses import dataclass

import numpy as np

from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import spread_sample

PIXELS_FOR_STATISTICS = 1 << 24
RESPONSES_FOR_STATISTICS = 1 << 26


@dataclass
class Statistics:
    """`lowest`, `highest` and `mean` are of each cell's responses."""

    black: float
    white: float
    pixel_mean: float
    pixel_spread: float
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    spikes: float
    """How many there are in all, of all cells."""


def pixel_range(dtype: np.dtype, low: float, high: float) -> tuple[float, float]:
    """Black and white: 0 and 1, or 0 and 255, or else the extremes met."""
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    if dtype == np.uint8 or (low >= 0 and 127 < high <= 255):
        return 0.0, 255.0
    return low, high if high > low else low + 1


def measure_statistics(recording: Recording, ranges: Ranges) -> Statistics:
    count = max(16, PIXELS_FOR_STATISTICS // int(np.prod(recording.frames.shape[1:])))
    pixels = np.concatenate([recording.frames[a:b] for a, b in spread_sample(ranges, count, 4)])
    pieces = spread_sample(ranges, RESPONSES_FOR_STATISTICS // len(recording.cells), 4096)
    responses = np.concatenate([recording.responses[a:b] for a, b in pieces])
    frames = sum(stop - start for start, stop in ranges)
    bins = frames if recording.units == "counts" else frames / recording.frame_rate
    return Statistics(
        *pixel_range(pixels.dtype, float(pixels.min()), float(pixels.max())),
        pixel_mean=float(pixels.mean()),
        pixel_spread=float(pixels.std(dtype=np.float32)) or 1.0,
        lowest=responses.min(axis=0),
        highest=responses.max(axis=0),
        mean=responses.mean(axis=0, dtype=np.float64),
        spikes=float(responses.sum(dtype=np.float64)) / len(responses) * bins,
    )
