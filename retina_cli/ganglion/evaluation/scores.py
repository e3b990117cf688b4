"""How well predicted rates match recorded responses. Arrays are (T, cells) or (repeats, T, cells).

A response that is NaN is not known, and counts in no score. A score that does not exist for a
cell is NaN, and stays out of the mean over cells.
"""

import numpy as np

from retina_cli.ganglion.data.missing import correlations, known_mean, ratio

RESAMPLES = 2000
# Spikes per frame. It keeps one spike under a rectified zero from costing infinitely many bits.
LOWEST_RATE = 1e-4


def mean_over_cells(values: np.ndarray) -> float | None:
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) else None


def feve(predicted: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The fraction of explainable variance explained (Cadena et al. 2019)."""
    # Noise shows only in a bin that is known at least twice.
    repeats = np.where((~np.isnan(repeats)).sum(axis=0) > 1, repeats.astype(np.float64), np.nan)
    noise = known_mean(_variance(repeats, 0), axis=0)
    error = known_mean(np.square(repeats - predicted), axis=(0, 1))
    return 1 - ratio(error - noise, _variance(repeats, (0, 1)) - noise)


def _variance(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    squares = np.square(values - known_mean(values, axis, keepdims=True))
    return ratio(np.nansum(squares, axis), (~np.isnan(values)).sum(axis) - 1)


def oracle(repeats: np.ndarray) -> np.ndarray:
    """The r of a single repeat with the mean of the others."""
    count = np.broadcast_to((~np.isnan(repeats)).sum(axis=0) - 1, repeats.shape)
    others = ratio(np.nansum(repeats, axis=0, dtype=np.float64) - repeats, count)
    return known_mean(correlations(others, np.where(count > 0, repeats, np.nan)), axis=0)


def bits_per_spike(predicted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The Poisson log-likelihood gained over the constant mean rate, for each spike."""
    rates, mean = np.maximum(predicted, LOWEST_RATE, dtype=np.float64), known_mean(counts, axis=0)
    gain = known_mean(counts * np.log(rates / np.maximum(mean, 1e-300)) - rates + mean, axis=0)
    return ratio(gain, mean * np.log(2))


def variance_explained(predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """A constant error does not count: a trace's baseline drifts, and no movie predicts that."""
    left, variance = (
        known_mean(np.square(each - known_mean(each, axis=0)), axis=0)
        for each in (recorded - predicted, recorded)
    )
    varies = np.fmax.reduce(recorded) > np.fmin.reduce(recorded)
    return 1 - ratio(left, variance * varies)


def cell_scores(
    predicted: np.ndarray, recorded: np.ndarray, repeats: np.ndarray | None, to_counts: float | None
) -> dict[str, np.ndarray]:
    """Each score for each cell. `recorded` is the mean of the repeats, where there are any.

    `to_counts` turns a response into spikes a bin. A trace has no such factor.
    """
    scores = {
        "r": correlations(predicted, recorded),
        "mae": known_mean(np.abs(predicted - recorded), axis=0),
        "mae_zero": known_mean(np.abs(recorded), axis=0),
    }
    if to_counts:
        scores["bits_per_spike"] = bits_per_spike(predicted * to_counts, recorded * to_counts)
    else:
        scores["r2"] = variance_explained(predicted, recorded)
    if repeats is not None and len(repeats) > 1:
        scores["feve"] = feve(predicted, repeats)
        scores["r_single"] = known_mean(correlations(predicted, repeats), axis=0)
        scores["oracle"] = oracle(repeats)
    return scores


def bootstrap_interval(values: np.ndarray) -> tuple[float | None, float | None]:
    """A 95% interval for the mean over cells, from resampling the cells."""
    present = values[np.isfinite(values)]
    if len(present) < 2:
        return None, None
    random = np.random.default_rng(0)
    means = [random.choice(present, len(present)).mean() for _ in range(RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high
