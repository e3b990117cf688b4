"""Adam along the principal axes of each weight's gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Steps between one search for the principal axes and the next. Early steps search more often.
SEARCH_EVERY = 32
# A step along one axis, in learning rates, at most. Adam's moments lag when the axes turn.
LONGEST_STEP = 1.5
EPSILON = 1e-8

Group = dict[str, Any]
"""Weights under `params`, and any settings of their own."""


class Soap:
    """AdamW, which becomes SOAP for a group that names `dims` of its weights.

    Adam scales each weight's step alone, and so crawls where inputs are correlated. Rotating those
    dimensions to the eigenvectors of the gradient's covariance takes the correlations out.

    It is no `torch.optim.Optimizer`, since making one of those loads torch's compiler, which adds
    a second or two to every training command.

    References:
        Vyas et al. (2024), "SOAP: Improving and stabilizing Shampoo using Adam", arXiv:2409.11321.
    """

    def __init__(self, groups: list[Group], lr: float, weight_decay: float) -> None:
        usual: Group = {"lr": lr, "weight_decay": weight_decay, "betas": (0.9, 0.999), "dims": ()}
        self.groups = [usual | group for group in groups]
        self.moments: dict[Tensor, dict[str, Tensor]] = {
            weight: {} for group in groups for weight in group["params"]
        }

    @torch.no_grad()
    def step(self) -> None:
        """Move each weight that has a gradient, and clear that."""
        for group in self.groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group["dims"]:
                for weight in weights:
                    self._rotated_step(weight, weight.grad, group)
            else:
                self._plain_step(weights, group)
            for weight in weights:
                weight.grad = None

    def _plain_step(self, weights: list[Any], group: Group) -> None:
        for weight in weights:
            if not (state := self.moments[weight]):
                state |= {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                state["step"] = weight.new_zeros(())
        gradients = [weight.grad for weight in weights]
        means, squares, steps = (
            [self.moments[weight][name] for weight in weights]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            *(weights, gradients, means, squares, [], steps),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=EPSILON,
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def _rotated_step(self, weight: Tensor, gradient: Tensor, group: Group) -> None:
        state, dims, (first, second) = self.moments[weight], group["dims"], group["betas"]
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
        spread = (state["square"] / (1 - second**step)).sqrt_().add_(EPSILON)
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
