"""Adam along the principal axes of each weight's gradients."""

from typing import Any

import torch
from torch import Tensor

# Steps between one search for the principal axes and the next. Early steps search more often.
SEARCH_EVERY = 32
# A step along one axis, in learning rates, at most. Adam's moments lag when the axes turn.
LONGEST_STEP = 1.5


class Soap(torch.optim.AdamW):
    """AdamW, which becomes SOAP for a group that names `dims` of its weights.

    Adam scales each weight's step alone, and so crawls where inputs are correlated. Rotating those
    dimensions to the eigenvectors of the gradient's covariance takes the correlations out.

    References:
        Vyas et al. (2024), "SOAP: Improving and stabilizing Shampoo using Adam", arXiv:2409.11321.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]  # it takes no closure
        for group in self.param_groups:
            for weight in group["params"] if group.get("dims") else ():
                if weight.grad is not None:
                    self._rotated_step(weight, weight.grad, group)
                    weight.grad = None  # So that AdamW passes over it.
        super().step()

    def _rotated_step(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, dims, (first, second) = self.state[weight], group["dims"], group["betas"]
        if not state:
            state |= {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
            state["step"] = torch.zeros(())
            for dim in dims:
                state[f"covariance{dim}"] = weight.new_zeros(weight.shape[dim], weight.shape[dim])
        step = int(state["step"].add_(1))
        for dim in dims:
            rows = gradient.movedim(dim, 0).flatten(1)
            covariance = state[f"covariance{dim}"].addmm_(rows, rows.T, beta=second)
            if step % SEARCH_EVERY == 0 or step.bit_count() == 1:
                state[f"axes{dim}"] = _principal_axes(covariance)
        axes = {dim: state[f"axes{dim}"] for dim in dims}
        state["mean"].lerp_(gradient, 1 - first)
        state["square"].lerp_(_rotated(gradient, axes).square(), 1 - second)
        spread = (state["square"] / (1 - second**step)).sqrt_().add_(group["eps"])
        change = _rotated(state["mean"], axes).div_(spread).div_(1 - first**step)
        change = _rotated(change.clamp_(-LONGEST_STEP, LONGEST_STEP), axes, back=True)
        weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change, alpha=group["lr"])


def _principal_axes(covariance: Tensor) -> Tensor:
    """As columns, in the order of their variance, which keeps each near its own moments."""
    vectors = torch.linalg.eigh(covariance.double().nan_to_num(0, 0, 0)).eigenvectors
    return vectors.to(covariance.dtype).contiguous()


def _rotated(values: Tensor, axes: dict[int, Tensor], back: bool = False) -> Tensor:
    for dim, matrix in axes.items():
        values = (values.movedim(dim, -1) @ (matrix.T if back else matrix)).movedim(-1, dim)
    return values
