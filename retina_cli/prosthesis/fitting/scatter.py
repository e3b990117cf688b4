"""Each electrode's mean drawing, and how its drawings scatter. No phosphene model is involved."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from retina_cli.prosthesis.fitting.shapes import ELONGATION, ORIENTATION, X, Y, difference

# Standard deviations between drawings of one electrode. Those of size and orientation are from
# Beyeler et al. (2019). They count as much as this many repeated drawings.
USUAL_SCATTER, USUAL_WEIGHT = np.array([2, 2, 0.27, 0.27, np.radians(20)]), 2
# A drawing counts in full unless it is further out than all but this share of sound ones.
WILD = 0.05
# An elongation is this uncertain, so a nearly round phosphene has no orientation.
ROUNDNESS = 0.05
PASSES = 8


class MeanDrawings(NamedTuple):
    """One row for each electrode and pulse train that was drawn."""

    electrodes: np.ndarray
    pulses: np.ndarray
    shapes: np.ndarray
    counts: np.ndarray
    """(rows, 5): how many drawings each mean rests on, with wild ones counted in part."""
    scatter: np.ndarray
    """(5,): the standard deviation of one drawing."""

    @property
    def variances(self) -> np.ndarray:
        """(rows, 5): of each mean, or infinity if it is unknown."""
        return variances_of(self.shapes, self.counts, self.scatter)

    def rows(self, chosen: np.ndarray) -> "MeanDrawings":
        return MeanDrawings(*(part[chosen] for part in self[:4]), self.scatter)  # type: ignore[call-arg]


def variances_of(shapes: np.ndarray, counts: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        variances = scatter**2 / counts
    elongation = np.nan_to_num(shapes[:, ELONGATION], nan=1).clip(1e-3)
    variances[:, ORIENTATION] += (ROUNDNESS / elongation) ** 2
    return variances


def mean_drawings(electrodes: np.ndarray, pulses: np.ndarray, shapes: np.ndarray) -> MeanDrawings:
    keys, group = np.unique(np.column_stack([electrodes, pulses]), axis=0, return_inverse=True)
    known = ~np.isnan(shapes)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(group, column) for column in values.T])

    # Each electrode's most central drawing is a start that no wild one can move.
    means = np.array([_most_central(shapes[group == number]) for number in range(len(keys))])
    limits, scatter = chdtri(known.sum(axis=1).clip(1), WILD), USUAL_SCATTER
    for _ in range(PASSES):
        gaps = np.nan_to_num(difference(shapes, means[group]))
        far = np.square(gaps / scatter).sum(axis=1)
        weights = known * (limits / np.maximum(far, limits))[:, None] ** 2
        counts = summed(weights)
        shift = summed(weights * gaps) / counts.clip(1e-12)
        means = means + shift
        squares = (weights * np.square(gaps - shift[group])).sum(axis=0)
        freedom = (counts - 1).clip(0).sum(axis=0)
        variances = (squares + USUAL_WEIGHT * USUAL_SCATTER**2) / (freedom + USUAL_WEIGHT)
        variances[[X, Y]] = variances[[X, Y]].mean()
        scatter = np.sqrt(variances)
    return MeanDrawings(keys[:, 0].astype(int), keys[:, 1:], means, counts, scatter)


def _most_central(shapes: np.ndarray) -> np.ndarray:
    """In each descriptor apart, so that one drawing's unknown is not the mean's."""
    gaps = np.abs(difference(shapes[:100, None], shapes[None, :100]))
    spread = np.where(np.isnan(shapes[:100]), np.inf, np.nansum(gaps, axis=1))
    return shapes[spread.argmin(axis=0), np.arange(shapes.shape[1])]
