"""A model's own `linearised`, as one step of torch's autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retina_cli.prosthesis.phosphenes.base import PhospheneModel


def kernel_percepts(model: PhospheneModel, stimuli: Tensor) -> Tensor:
    """`differentiable_percepts` on the processor, for a model that overrides `linearised`."""
    if stimuli.requires_grad and torch.is_grad_enabled():
        return _Linearised.apply(stimuli, model)
    return torch.from_numpy(model.percepts(stimuli.detach().contiguous().numpy()))


class _Linearised(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stimuli: Tensor, model: PhospheneModel) -> Tensor:
        percepts, context.pull_back = model.linearised(stimuli.detach().contiguous().numpy())
        return torch.from_numpy(percepts)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.pull_back(upstream.contiguous().numpy())), None
