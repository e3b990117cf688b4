"""How responses scatter about a model's prediction, and so what training minimises."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from retina_cli.ganglion.data.statistics import Statistics

# A Gaussian baseline lies at most this many standard deviations below the mean, so that one
# artefact cannot squeeze the rest of a trace into a sliver of the link.
DEEPEST_BASELINE = 3


class Likelihood(ABC):
    """A network's output stands for (response - shift) / scale, whatever the responses' unit."""

    needs_positive_rates: ClassVar[bool] = False

    @abstractmethod
    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        """Each cell's shift and scale."""

    @abstractmethod
    def spikes_per_bin(self, statistics: "Statistics") -> np.ndarray:
        """For each cell, the factor that turns `losses` into a negative log-likelihood.

        For spike counts it is their mean. For other responses it is the mean of the spike counts
        that would be as noisy.
        """

    @abstractmethod
    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        """One for each scaled response (..., cells), up to constants."""


class Poisson(Likelihood):
    """Spikes that fall independently at the predicted rate. An output of 1 is the cell's mean.

    A trace can be fitted by the same loss above its lowest value, which still estimates its mean.
    """

    needs_positive_rates = True

    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        return statistics.baseline, statistics.mean - statistics.baseline

    def spikes_per_bin(self, statistics: "Statistics") -> np.ndarray:
        _, mean = self.scaling(statistics)
        if statistics.one_spike:
            return mean / statistics.one_spike
        return _equally_noisy_count(mean, statistics.variance)

    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return output - targets * (output.relu() + 1e-6).log()


class Gaussian(Likelihood):
    """Noise of one size for each cell, which is taken to be the variance of its responses.

    An output of 0 is the cell's baseline and 1 is its mean, so that a positive link can fit it.
    """

    needs_positive_rates = True

    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        deepest = DEEPEST_BASELINE * np.sqrt(statistics.variance)
        height = np.minimum(statistics.mean - statistics.baseline, deepest)
        return statistics.mean - height, height

    def spikes_per_bin(self, statistics: "Statistics") -> np.ndarray:
        return _equally_noisy_count(self.scaling(statistics)[1], statistics.variance)

    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - targets).square() / 2


class PlainError(Likelihood):
    """As in Dobek et al. (2025), the training responses span [0, 1] and all cells count alike."""

    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        return statistics.lowest, statistics.highest - statistics.lowest

    def spikes_per_bin(self, statistics: "Statistics") -> np.ndarray:
        return np.full_like(statistics.mean, Poisson().spikes_per_bin(statistics).mean())


class SquaredError(PlainError):
    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - targets).square()


class AbsoluteError(PlainError):
    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - targets).abs()


def _equally_noisy_count(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A Poisson count's variance equals its mean, so this ratio is that mean in any unit."""
    return np.divide(np.square(mean), variance, out=np.zeros_like(variance), where=variance > 0)


# The names that --loss takes.
Loss = Literal["poisson", "gaussian", "mse", "mae"]
LIKELIHOODS: dict[Loss, Likelihood] = {
    "poisson": Poisson(),
    "gaussian": Gaussian(),
    "mse": SquaredError(),
    "mae": AbsoluteError(),
}
