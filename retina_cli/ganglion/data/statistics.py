"""The ranges and means of a recording's pixels and responses, from an even sample of it."""

from dataclasses import dataclass

import numpy as np

from retina_cli.ganglion.data.levels import Levels
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import spread_sample

PIXELS_FOR_STATISTICS = 1 << 24
RESPONSES_FOR_STATISTICS = 1 << 26


@dataclass
class Statistics:
    """The arrays hold a value for each cell, which is zero if none of its responses is known."""

    levels: Levels
    pixel_mean: float
    pixel_spread: float
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    baseline: np.ndarray
    """The response that stands for no activity: zero for spikes, and a trace's lowest value."""
    spikes: float
    """How many there are in all. For traces, as many as would be equally noisy."""


def measure_statistics(recording: Recording, ranges: Ranges) -> Statistics:
    """`ranges` are in bins."""
    movie = recording.frames_by_bin
    count = max(16, PIXELS_FOR_STATISTICS // int(np.prod(movie.shape[1:])))
    pixels = np.concatenate([movie[a:b] for a, b in spread_sample(ranges, count, 4)])
    pieces = spread_sample(ranges, RESPONSES_FOR_STATISTICS // len(recording.cells), 4096)
    responses = np.concatenate([recording.responses[a:b] for a, b in pieces])
    lowest, highest = (np.nan_to_num(pick.reduce(responses)) for pick in (np.fmin, np.fmax))
    mean = np.nan_to_num(known_mean(responses, axis=0))
    known = sum(stop - start for start, stop in ranges) * (~np.isnan(responses)).mean(axis=0)
    if recording.units == "trace":
        # A Poisson count's variance equals its mean, which gives a trace the size of its spikes.
        variance = np.nan_to_num(known_mean(np.square(responses - mean), axis=0))
        baseline, per_bin = lowest, np.square(mean - lowest) / np.where(variance > 0, variance, 1)
    else:
        baseline = np.zeros_like(lowest)
        per_bin = mean if recording.units == "counts" else mean / recording.bin_rate
    return Statistics(
        recording.levels,
        pixel_mean=float(pixels.mean()),
        pixel_spread=float(pixels.std(dtype=np.float32)) or 1.0,
        lowest=lowest,
        highest=highest,
        mean=mean,
        baseline=baseline,
        spikes=float(per_bin @ known),
    )
