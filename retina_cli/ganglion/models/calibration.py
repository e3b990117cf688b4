"""The gain and offset before a softplus that put each cell's predictions on the right scale.

Training leaves them wrong. A short run gives rates that are far too flat, and a run that has
overfitted gives rates that swing too far on a new movie.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

# The prior standard deviations of the log gain and of the offset: first of what all cells share,
# and then of each cell's difference from that. A cell with few spikes thus follows the others.
SHARED_SPREAD, OWN_SPREAD = 2.0, 0.5
# In those standard deviations. It keeps a wild trial of the search finite.
FARTHEST = 4.0
MOST_STEPS = 40


def gains_and_offsets(drive: Tensor, misfit: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """(cells,) each: those most probable for `softplus(gain * drive + offset)`.

    `drive` is (T, cells), and `misfit` gives the negative log-likelihood of such an output.
    """

    def most_probable(start: Tensor, spread: float) -> Tensor:
        """Log gains and offsets (2, ...), under a Gaussian prior around `start`."""

        @torch.enable_grad()
        def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
            deviates = start.new_tensor(flat).view_as(start).requires_grad_()
            log_gain, offset = start + spread * deviates
            value = misfit(functional.softplus(log_gain.exp() * drive + offset))
            value = value + deviates.square().sum() / 2
            (slope,) = torch.autograd.grad(value, deviates)
            return value.item(), slope.flatten().cpu().double().numpy()

        count, options = start.numel(), {"maxiter": MOST_STEPS}
        bounds = [(-FARTHEST, FARTHEST)] * count
        found = minimize(cost, np.zeros(count), jac=True, bounds=bounds, options=options)
        return start + spread * start.new_tensor(found.x).view_as(start)

    shared = most_probable(drive.new_zeros(2, 1), SHARED_SPREAD)
    log_gain, offset = most_probable(shared.expand(2, drive.shape[1]), OWN_SPREAD)
    return log_gain.exp(), offset
