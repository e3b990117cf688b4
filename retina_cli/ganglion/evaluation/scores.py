"""How well predicted rates match recorded responses. Arrays are (T, cells) or (repeats, T, cells).

A score that does not exist for a cell is NaN, and stays out of the mean over cells.
"""

import numpy as np

RESAMPLES = 2000
# Spikes per frame. It keeps one spike under a rectified zero from costing infinitely many bits.
LOWEST_RATE = 1e-4


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


def correlations(predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Pearson's r. A silent cell has none; a flat prediction for an active cell has 0."""
    a, b = (
        part - part.mean(axis=-2, keepdims=True, dtype=np.float64) for part in (predicted, recorded)
    )
    r = _ratio((a * b).sum(axis=-2), np.sqrt(np.square(a).sum(axis=-2) * np.square(b).sum(axis=-2)))
    r = np.where(np.ptp(predicted, axis=-2) > 0, r, 0.0)
    return np.where(np.ptp(recorded, axis=-2) > 0, r, np.nan)


def mean_over_cells(values: np.ndarray) -> float | None:
    present = values[np.isfinite(values)]
    return float(present.mean()) if len(present) else None


def feve(predicted: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The fraction of explainable variance explained (Cadena et al. 2019)."""
    repeats = repeats.astype(np.float64)
    noise = repeats.var(axis=0, ddof=1).mean(axis=0)
    error = np.square(repeats - predicted).mean(axis=(0, 1))
    return 1 - _ratio(error - noise, repeats.var(axis=(0, 1), ddof=1) - noise)


def oracle(repeats: np.ndarray) -> np.ndarray:
    """The r of a single repeat with the mean of the others."""
    return _mean_over_repeats(
        correlations(repeats.sum(axis=0, dtype=np.float64) - repeats, repeats)
    )


def bits_per_spike(predicted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The Poisson log-likelihood gained over the constant mean rate, for each spike."""
    rates, mean = (
        np.maximum(predicted, LOWEST_RATE, dtype=np.float64),
        counts.mean(axis=0, dtype=np.float64),
    )
    gain = (counts * np.log(rates / np.maximum(mean, 1e-300)) - rates + mean).mean(axis=0)
    return _ratio(gain, mean * np.log(2))


def _mean_over_repeats(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def cell_scores(
    predicted: np.ndarray, recorded: np.ndarray, repeats: np.ndarray | None, to_counts: float
) -> dict[str, np.ndarray]:
    """Each score for each cell. `recorded` is the mean of the repeats, where there are any."""
    scores = {
        "r": correlations(predicted, recorded),
        "mae": np.abs(predicted - recorded).mean(axis=0, dtype=np.float64),
        "mae_zero": np.abs(recorded).mean(axis=0, dtype=np.float64),
        "bits_per_spike": bits_per_spike(predicted * to_counts, recorded * to_counts),
    }
    if repeats is not None and len(repeats) > 1:
        scores["feve"] = feve(predicted, repeats)
        scores["r_single"] = _mean_over_repeats(correlations(predicted, repeats))
        scores["oracle"] = oracle(repeats)
    return scores


def bootstrap_interval(values: np.ndarray) -> tuple[float | None, float | None]:
    """A 95% interval for the mean over cells, from resampling the cells."""
    present = values[np.isfinite(values)]
    if len(present) < 2:
        return None, None
    means = np.random.default_rng(0).choice(present, (RESAMPLES, len(present))).mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high
