"""Arithmetic on responses in which NaN stands for a value that is not known."""

import numpy as np

ROUNDING = 4 * np.finfo(np.float32).eps


def known_mean(
    values: np.ndarray, axis: int | tuple[int, ...], keepdims: bool = False
) -> np.ndarray:
    """The float64 mean of the known values, and NaN where there are none."""
    known = ~np.isnan(values)
    total = np.sum(values, axis, np.float64, keepdims=True, where=known)
    count = known.sum(axis, keepdims=True)
    mean = np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)
    return mean if keepdims else mean.squeeze(axis)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)


@np.errstate(invalid="ignore")  # A diverged model predicts infinity.
def correlations(predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Pearson's r. A silent cell has none; a flat prediction for an active cell has 0."""
    unknown = np.isnan(recorded)
    parts = [np.where(unknown, np.nan, part) for part in (predicted, recorded)]
    a, b = (np.where(unknown, 0, part - known_mean(part, -2, keepdims=True)) for part in parts)
    r = ratio((a * b).sum(axis=-2), np.sqrt(np.square(a).sum(axis=-2) * np.square(b).sum(axis=-2)))
    (highest, most), (lowest, least) = (
        [pick.reduce(part, -2) for part in parts] for pick in (np.fmax, np.fmin)
    )
    # Vector arithmetic rounds a constant prediction differently from one bin to the next.
    ours, theirs = highest > lowest + ROUNDING * np.abs(lowest), most > least
    return np.where(theirs, np.where(ours, r, 0.0), np.nan)
