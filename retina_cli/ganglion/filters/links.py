"""A cell's link: its mean response as a smooth function of its filter's output, the drive."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

# In standard deviations of the drive.
KNOT_SPACING, FARTHEST = 0.25, 6.0
KNOTS = np.arange(-FARTHEST, FARTHEST + KNOT_SPACING / 2, KNOT_SPACING)
STEPS_A_KNOT = 16
_STEPS = np.linspace(-FARTHEST, FARTHEST, (len(KNOTS) - 1) * STEPS_A_KNOT + 1)
_SECOND_DIFFERENCE = np.diff(np.eye(len(KNOTS)), 2, axis=0)
_ROUGHNESS = _SECOND_DIFFERENCE.T @ _SECOND_DIFFERENCE
# The noise's variance is taken to be proportional to the link plus one of these. The first is
# nearly Poisson, and the last Gaussian.
NOISE_FLOORS = np.array([0.15, 0.4, 1.0, 3.0, 100.0])
# A link's lowest value lies this many times as far below the mean as that of its quietest tenth.
HEADROOM = 1.4
# The drive was fitted to the same responses, which flatters every bend. This makes up for it.
EXTRA_STIFFNESS = 4


@dataclass
class Link:
    """`lowest + scale * softplus(curve)`, for a curve through `heights` at `KNOTS`.

    The curve is straight unless the data show that it bends, as it does where a cell saturates or
    answers both signs. The responses' unit and zero make no difference to it.
    """

    heights: np.ndarray
    lowest: float = 0.0
    scale: float = 1.0
    noise_floor: float = 1.0
    stiffness: float = 1000.0
    degrees: float = 2.0
    """How many of the heights' worth the data determine."""

    @classmethod
    def fit(cls, drive: np.ndarray, responses: np.ndarray, start: Self | None = None) -> Self:
        """By penalised quasi-likelihood, with the stiffness that has the most evidence."""
        knot = _nearest(drive, KNOT_SPACING, len(KNOTS))
        counts, sums = (np.bincount(knot, each, len(KNOTS)) for each in (None, responses))
        overall, tenth = sums.sum() / len(drive), 10 * (counts.cumsum() - counts // 2) // len(drive)
        sizes = np.bincount(tenth.clip(0, 9), counts)
        quietest = (np.bincount(tenth.clip(0, 9), sums)[sizes > 0] / sizes[sizes > 0]).min()
        scale = min(HEADROOM * (overall - quietest), overall - float(responses.min()))
        link = start or cls(np.full(len(KNOTS), np.log(np.e - 1)))
        if not scale > 0:
            return cls(link.heights, overall, 0.0)
        scaled = (responses - (overall - scale)) / scale
        sums, squares = (np.bincount(knot, each, len(KNOTS)) for each in (scaled, scaled**2))
        heights, stiffness, degrees = link.heights, link.stiffness, link.degrees
        for _ in range(30):
            mean, slope = np.logaddexp(0, heights), special.expit(heights)
            variances = np.add.outer(NOISE_FLOORS, mean)
            misfits = ((squares - 2 * mean * sums + counts * mean**2) / variances).sum(axis=1)
            variances *= (misfits / max(1, len(drive) - degrees)).clip(1e-8)[:, None]
            floor = np.argmin(np.log(variances) @ counts)
            curvature = counts * slope**2 / variances[floor]
            precision = stiffness * _ROUGHNESS + np.diag(curvature + 1e-3)
            root = lapack.dtrtri(lapack.dpotrf(precision, lower=True)[0], lower=True)[0]
            bending = _ROUGHNESS @ heights
            pull = (sums - counts * mean) * slope / variances[floor] - stiffness * bending
            step = (root @ pull) @ root
            heights = heights + step / max(1, np.abs(step * slope)[counts > 0].max() / 4)
            degrees = np.einsum("ij,ij,j->", root, root, curvature)
            wanted = (
                EXTRA_STIFFNESS * max(degrees - 2, 1e-3) / (heights @ _ROUGHNESS @ heights + 1e-9)
            )
            before, stiffness = stiffness, np.clip(wanted, max(1e-2, stiffness / 10), 1e5)
            if step @ pull < 0.05 and stiffness > 0.9 * before:
                break
        return cls(heights, overall - scale, scale, NOISE_FLOORS[floor], stiffness, degrees)

    def __call__(self, drive: np.ndarray) -> np.ndarray:
        return self.at(drive)[0]

    def at(self, drive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean response, its slope, and the noise's standard deviation up to a factor."""
        step = _nearest(drive, KNOT_SPACING / STEPS_A_KNOT, len(_STEPS))
        curve = np.logaddexp(0, np.interp(_STEPS, KNOTS, self.heights))
        means = self.lowest + self.scale * curve
        slopes = np.gradient(means, KNOT_SPACING / STEPS_A_KNOT)
        noise = (self.scale or 1) * np.sqrt(curve + self.noise_floor)
        mean, slope, spread = (each.astype(np.float32)[step] for each in (means, slopes, noise))
        return mean, slope, spread


def standardised(drive: np.ndarray) -> tuple[np.ndarray, float, float]:
    """With its mean and standard deviation."""
    mean, spread = float(drive.mean()), float(drive.std()) or 1.0
    return (drive - mean) / spread, mean, spread


def _nearest(drive: np.ndarray, spacing: float, count: int) -> np.ndarray:
    return (drive / spacing + (FARTHEST / spacing + 0.5)).clip(0, count - 1).astype(np.intp)
