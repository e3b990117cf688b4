"""How responses scatter about a model's prediction, and so what training minimises."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from retina_cli.ganglion.data.statistics import Statistics


class Likelihood(ABC):
    needs_positive_rates: ClassVar[bool] = False

    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        """Each cell's shift and scale. A network's output stands for (response - shift) / scale.

        By default the training responses span [0, 1], as in Dobek et al. (2025).
        """
        return statistics.lowest, statistics.highest - statistics.lowest

    @abstractmethod
    def loss(self, output: Tensor, targets: Tensor, scale: Tensor) -> Tensor:
        """The mean negative log-likelihood, up to constants, of scaled responses (..., cells)."""


class Gaussian(Likelihood):
    """Noise of one size everywhere, which gives the mean squared error."""

    def loss(self, output: Tensor, targets: Tensor, scale: Tensor) -> Tensor:
        return functional.mse_loss(output, targets)


class Laplace(Likelihood):
    """Noise with heavy tails, which gives the mean absolute error."""

    def loss(self, output: Tensor, targets: Tensor, scale: Tensor) -> Tensor:
        return functional.l1_loss(output, targets)


class Poisson(Likelihood):
    """Spikes that fall independently at the predicted rate. An output of 1 is the cell's mean.

    A trace is fitted by the same loss above its lowest value, which still estimates its mean.
    """

    needs_positive_rates = True

    def scaling(self, statistics: "Statistics") -> tuple[np.ndarray, np.ndarray]:
        return statistics.baseline, statistics.mean - statistics.baseline

    def loss(self, output: Tensor, targets: Tensor, scale: Tensor) -> Tensor:
        # Weighting cells by their rates makes this the likelihood, per spike of the average cell.
        weights = scale / scale.mean().clamp(min=1e-12)
        return (weights * (output - targets * (output + 1e-6).log())).mean()


# By the name that --loss takes.
LIKELIHOODS: dict[str, Likelihood] = {"mse": Gaussian(), "mae": Laplace(), "poisson": Poisson()}
