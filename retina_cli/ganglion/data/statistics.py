"""The ranges and means of a recording's pixels and responses, from an even sample of it."""

from dataclasses import dataclass

import numpy as np

from retina_cli.ganglion.data.levels import Levels
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import spread_sample

PIXELS_FOR_STATISTICS, GLIMPSES = 1 << 24, 400
RESPONSES_FOR_STATISTICS, RESPONSES_FOR_STEP = 1 << 26, 1 << 20
# Spike counts are never this many times as variable as Poisson ones. Rates that were rounded are.
HIGHEST_FANO_FACTOR = 10


@dataclass
class Statistics:
    """The arrays hold a value for each cell, which is zero if none of its responses is known."""

    levels: Levels
    pixel_mean: float
    pixel_spread: float
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    baseline: np.ndarray
    """The response that stands for no activity: zero for spikes, and a trace's lowest value."""
    known_bins: np.ndarray
    """How many responses are known, in all of the ranges."""
    one_spike: float | None
    """What a spike adds to a response, if the responses are whole numbers of spikes in any unit."""


def measure_statistics(recording: Recording, ranges: Ranges) -> Statistics:
    """`ranges` are in bins."""
    movie = recording.frames_by_bin
    count = max(16, PIXELS_FOR_STATISTICS // int(np.prod(movie.shape[1:])))
    glimpses = spread_sample(ranges, count, max(4, count // GLIMPSES))
    pixels = np.concatenate([movie[a:b] for a, b in glimpses])
    pieces = spread_sample(ranges, RESPONSES_FOR_STATISTICS // len(recording.cells), 4096)
    responses = np.concatenate([recording.responses[a:b] for a, b in pieces])
    lowest, highest = (np.nan_to_num(pick.reduce(responses)) for pick in (np.fmin, np.fmax))
    mean = np.nan_to_num(known_mean(responses, axis=0))
    variance = np.where(highest > lowest, known_mean(np.square(responses - mean), axis=0), 0)
    is_trace = recording.units == "trace"
    return Statistics(
        recording.levels,
        pixel_mean=float(pixels.mean()),
        pixel_spread=float(pixels.std(dtype=np.float32)) or 1.0,
        lowest=lowest,
        highest=highest,
        mean=mean,
        variance=variance,
        baseline=lowest if is_trace else np.zeros_like(lowest),
        known_bins=sum(stop - start for start, stop in ranges)
        * (~np.isnan(responses)).mean(axis=0),
        one_spike=None if is_trace else _one_spike(responses, recording.units, mean, variance),
    )


def _one_spike(
    responses: np.ndarray, units: str, mean: np.ndarray, variance: np.ndarray
) -> float | None:
    some = responses[:: max(1, responses.size // RESPONSES_FOR_STEP)]
    values = np.unique(some[some > 0]).astype(np.float64)
    if units == "counts" and (values == values.round()).all():
        return 1.0
    if not len(values):
        return None
    step = float(np.diff(values, prepend=0).min())
    fano_factor = np.median(variance[mean > 0] / mean[mean > 0]) / step
    whole = np.abs(values / step - (values / step).round()).max() < 0.01
    return step if whole and fano_factor < HIGHEST_FANO_FACTOR else None
