"""Arithmetic on responses in which NaN stands for a value that is not known."""

import numpy as np


def known_mean(
    values: np.ndarray, axis: int | tuple[int, ...], keepdims: bool = False
) -> np.ndarray:
    """The float64 mean of the known values, and NaN where there are none."""
    known = ~np.isnan(values)
    total = np.sum(values, axis, np.float64, keepdims=keepdims, where=known)
    count = known.sum(axis, keepdims=keepdims)
    return np.divide(total, count, out=np.full(np.shape(total), np.nan), where=count > 0)
