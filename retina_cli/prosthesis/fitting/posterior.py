"""The unknowns and their uncertainty, given the mean drawings and a prior.

A mean drawing misses its prediction by the drawings' own scatter, and by the model's misfit for
that electrode, which is estimated too. Errors have Student's heavy tails, so that one odd electrode
weighs little. The uncertainty is that of the Gaussian which touches the posterior at its peak.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from retina_cli.prosthesis.fitting.prediction import ANATOMY, GAZE, PLACE, Predictor
from retina_cli.prosthesis.fitting.scatter import MeanDrawings
from retina_cli.prosthesis.fitting.shapes import difference
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE

DEGREES_OF_FREEDOM = 6
# The misfit that is expected of each descriptor, and the multiples of it that are weighed.
USUAL_MISFIT = np.array([1, 1, 0.15, 0.15, np.radians(8)])
MISFITS = np.geomspace(0.02, 12, 40)
# A steady offset of gaze has one of these standard deviations, with equal chances.
GAZE_DEG = np.array([0.3, 2, 3, 4])
# The search also starts this many standard deviations to each side of the prior's place.
OTHER_STARTS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
DAMPINGS, MOST_STEPS, LEAST_GAIN = (0, 0.3, 3), 15, 0.02


class Posterior(NamedTuple):
    unknowns: np.ndarray
    covariance: np.ndarray
    misfit: np.ndarray
    """(5,): the standard deviation of an electrode's true mean about its prediction."""
    measured: np.ndarray
    """(5,): whether each descriptor was both drawn and predicted."""
    cost: float
    """The negative log of the posterior density, by which rival explanations are compared."""


class Fit:
    """`prior` is each unknown's standard deviation about the predictor's start. Zero holds it.

    Inside, the unknowns are counted in those deviations, so the prior is a unit Gaussian.
    """

    def __init__(self, predict: Predictor, drawn: MeanDrawings, prior: np.ndarray) -> None:
        self.predict, self.drawn, self.prior = predict, drawn, prior.copy()
        self.prior[GAZE] = GAZE_DEG.max()
        self.misfit, self.gazes = 2 * USUAL_MISFIT, GAZE_DEG

    def search(self) -> Posterior:
        """From the start and, if the place is free, from around it and from the drawings' own."""
        self.gazes = GAZE_DEG[-1:]  # A slight gaze would hold the search to the drawings' place.
        found = [first := self._settle(np.zeros(len(self.prior)))]
        if self.prior[PLACE].all():
            starts = np.tile(first, (len(OTHER_STARTS), 1))
            starts[:, PLACE] = OTHER_STARTS
            found = [min([first, *map(self._descend, starts)], key=self._cost), first.copy()]
            # The upper retina sees the lower field.
            microns = MICRONS_PER_DEGREE * self._unknowns(first)[GAZE] * (1, -1)
            found[1][PLACE], found[1][GAZE] = first[PLACE] + microns / self.prior[PLACE], 0
        self.gazes = GAZE_DEG
        return self._conclude(self._settle(min(map(self._descend, found), key=self._cost)))

    def resume(self, nearby: Posterior) -> Posterior:
        self.misfit = nearby.misfit
        moved = nearby.unknowns - self.predict.start
        return self._conclude(self._settle(moved / np.where(self.prior, self.prior, np.inf), 1))

    def _unknowns(self, z: np.ndarray) -> np.ndarray:
        return self.predict.start + self.prior * z

    def _gaps(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each is (rows, 5): drawn less predicted, and its variance without the misfit."""
        drawn = self.drawn
        predicted = self.predict(self._unknowns(z), drawn.electrodes, drawn.pulses)
        gaps = difference(drawn.shapes, predicted)
        return np.nan_to_num(gaps), np.where(np.isnan(gaps), np.inf, drawn.variances)

    def _cost(self, z: np.ndarray) -> float:
        gaps, variances = self._gaps(z)
        return float(surprise(gaps**2, variances + self.misfit**2).sum() + self._belief(z)[0])

    def _belief(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log of the prior at z, and how firmly that pulls each unknown back."""
        each, firmness = (GAZE_DEG.max() / self.gazes) ** 2, np.ones(len(z))
        logs = np.log(each) - each * (z[GAZE] @ z[GAZE]) / 2
        firmness[GAZE] = softmax(logs) @ each
        return (z @ z - z[GAZE] @ z[GAZE]) / 2 - np.logaddexp.reduce(logs), firmness

    def _normal_equations(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The data's precision, and its pull on z."""
        (gaps, variances), drawn = self._gaps(z), self.drawn
        by_anatomy = bool(self.prior[ANATOMY].any())
        slopes = self.predict.slopes(self._unknowns(z), drawn.electrodes, drawn.pulses, by_anatomy)
        slopes = (slopes * self.prior).reshape(-1, len(z))
        variances = variances + self.misfit**2
        weights = ((DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * variances + gaps**2)).ravel()
        return (slopes.T * weights) @ slopes, slopes.T @ (weights * gaps.ravel())

    def _descend(self, z: np.ndarray) -> np.ndarray:
        """Levenberg and Marquardt's method."""
        cost = self._cost(z)
        for _ in range(MOST_STEPS):
            precision, pull = self._normal_equations(z)
            firmness, before = self._belief(z)[1], cost
            precision, pull = precision + np.diag(firmness), pull - firmness * z
            for damping in DAMPINGS:
                step = np.linalg.solve(precision + damping * np.diag(precision.diagonal()), pull)
                tried = z + step / max(1, np.abs(step).max())
                if (new := self._cost(tried)) < cost:
                    z, cost = tried, new
                    break
            if before - cost < LEAST_GAIN:
                break
        return z

    def _settle(self, z: np.ndarray, passes: int = 2) -> np.ndarray:
        for _ in range(passes):
            z = self._descend(z)
            self.misfit = _misfit(*self._gaps(z))
        return z

    def _conclude(self, z: np.ndarray) -> Posterior:
        """Each size of the offset of gaze counts by how well it explains the drawings."""
        cost, measured = self._cost(z), np.isfinite(self._gaps(z)[1]).any(axis=0)
        for _ in range(2):
            precision, pull = self._normal_equations(z)
            pull, means, covariances, evidence = pull + precision @ z, [], [], []
            for gaze in GAZE_DEG:
                firmness = np.ones(len(z))
                firmness[GAZE] = (GAZE_DEG.max() / gaze) ** 2
                covariances.append(covariance := np.linalg.inv(precision + np.diag(firmness)))
                means.append(covariance @ pull)
                evidence.append(
                    (pull @ means[-1] + np.linalg.slogdet(covariance * firmness)[1]) / 2
                )
            chances = softmax(evidence)
            z = chances @ means
        apart = means - z
        covariance = np.tensordot(chances, covariances, 1) + (apart.T * chances) @ apart
        covariance *= np.outer(self.prior, self.prior)
        return Posterior(self._unknowns(z), covariance, self.misfit, measured, cost)


def surprise(squares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The negative log of Student's density, but for a constant. What is unknown costs nothing."""
    tails = (DEGREES_OF_FREEDOM + 1) * np.log1p(squares / (DEGREES_OF_FREEDOM * variances))
    return np.where(np.isfinite(variances), tails + np.log(variances), 0) / 2


def _misfit(gaps: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Its posterior mean. With few electrodes, a small misfit cannot be told from a large one."""
    tried = MISFITS[:, None] * USUAL_MISFIT
    # The fit has used up about one electrode's worth of each descriptor.
    squares = gaps**2 * len(gaps) / (len(gaps) - 1)
    likelihood = -surprise(squares, variances + tried[:, None] ** 2).sum(axis=1)
    # A half-Cauchy prior, on a grid that is even in the logarithm.
    belief = likelihood + np.log(MISFITS / (1 + MISFITS**2))[:, None]
    return (np.exp(belief - logsumexp(belief, axis=0)) * tried).sum(axis=0)
