"""Whether a cell answers light, dark or both, and when."""

from typing import NamedTuple

import numpy as np

from retina_cli.ganglion.analysis.fields import Polarity
from retina_cli.ganglion.filters.averages import triggered_covariance
from retina_cli.ganglion.filters.links import Link, standardised
from retina_cli.ganglion.filters.locating import whitening
from retina_cli.ganglion.filters.priors import temporal_basis

# The first lobe that reaches this share of the largest names the cell. Its rebound may be larger.
LARGE_LOBE = 0.5
LOBE_TOP = 0.75
# A cell's answers are its mean responses at either end of this many equal parts of the drives.
QUANTILES = 20
# It is ON-OFF if the weaker answer is this many standard errors, and this share of the stronger:
# along its own filter, or else along the axis of its spike-triggered covariance.
WEAKER_ERRORS, WEAKER_SHARE, WEAKER_SHARE_ON_AXIS = 3.5, 0.1, 0.35
SMOOTHEST_COURSES = 12


class Answers(NamedTuple):
    """By how much the responses at the two ends of a drive rise above the lowest between them."""

    weaker: float
    stronger: float
    error: float
    mean: float
    """The same for the mean of all responses."""

    @classmethod
    def of(cls, drive: np.ndarray, responses: np.ndarray) -> "Answers":
        size, ordered = len(drive) // QUANTILES, responses[np.argsort(drive)].astype(np.float64)
        # The trough is sought in parts three times as large, whose means are steadier.
        middles = (ordered[at * size : (at + 3) * size] for at in range(1, QUANTILES - 3))
        trough = min(middles, key=np.mean)
        ends = sorted((ordered[:size], ordered[-size:]), key=np.mean)
        error = np.sqrt(ends[0].var() / size + trough.var() / len(trough))
        weaker, stronger, mean = (each.mean() - trough.mean() for each in (*ends, ordered))
        return cls(weaker, stronger, error, mean)


def first_lobe(course: np.ndarray) -> tuple[float, int]:
    """Its sign, and the lag of its peak."""
    start = int(np.argmax(np.abs(course) >= LARGE_LOBE * np.abs(course).max()))
    lobe = np.append(np.sign(course[start]) * course[start:], 0)
    lobe = lobe[: max(1, np.argmax(lobe <= 0))]
    # The middle of a broad lobe's top is steadier than its highest bin.
    top = (lobe - LOBE_TOP * lobe.max()).clip(0) + 1e-30
    return np.sign(course[start]), start + round(np.average(range(len(lobe)), weights=top))


def polarity_of(
    windows: np.ndarray, responses: np.ndarray, course: np.ndarray
) -> tuple[Polarity | None, np.ndarray]:
    """With the time course that shows it. `windows` (bins, lags) are the movie through the map.

    A cell that both signs only suppress has no polarity.
    """
    sign, peak = first_lobe(course)
    linear: Polarity = "ON" if sign > 0 else "OFF"
    if len(responses) < 4 * QUANTILES:
        return linear, course
    own = standardised(windows @ course)[0]
    along = Answers.of(own, responses)
    if along.stronger < along.mean:
        return None, course
    if along.weaker > max(WEAKER_SHARE * along.stronger, WEAKER_ERRORS * along.error):
        return "ON-OFF", course
    # Where the ON and the OFF part differ in timing, the linear filter is only their difference.
    axis, drive = _covariance_axis(windows, responses, peak)
    across = Answers.of(drive, responses)
    strongest = max(along.stronger, across.stronger)
    if across.weaker > WEAKER_SHARE_ON_AXIS * strongest:
        # In a natural movie every axis is large at once, so the filter alone can make such a bend.
        left = Answers.of(drive, responses - Link.fit(own, responses)(own))
        if left.weaker > max(WEAKER_SHARE * strongest, WEAKER_ERRORS * left.error):
            return "ON-OFF", axis / np.linalg.norm(axis)
    return linear, course


def _covariance_axis(
    windows: np.ndarray, responses: np.ndarray, latency: int
) -> tuple[np.ndarray, np.ndarray]:
    """The time course whose output varies most before spikes, and that output.

    Each half of the bins gets its output from the other half's axis, so noise cannot bend it.
    """
    functions = temporal_basis(windows.shape[1], latency)[0]
    basis = np.linalg.svd(functions, full_matrices=False)[0][:, :SMOOTHEST_COURSES]
    smooth = (windows - windows.mean(axis=0)) @ basis.astype(np.float32)
    white = whitening((smooth.T @ smooth).astype(np.float64))
    smooth, halves = smooth @ white, (slice(len(smooth) // 2), slice(len(smooth) // 2, None))
    parts = [triggered_covariance(smooth[half], responses[half]) for half in halves]
    whole, *axes = np.linalg.eigh(np.stack([parts[0] + parts[1], *parts]))[1][..., -1]
    whole *= np.sign((responses - responses.mean()) @ smooth @ whole) or 1
    outputs = (
        smooth[at] @ axis * np.sign(axis @ whole)
        for at, axis in zip(halves, axes[::-1], strict=True)
    )
    return basis @ white @ whole, np.concatenate(list(outputs))
