"""A model's own numpy gradient, as one step of torch's autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retina_cli.prosthesis.phosphenes.base import PhospheneModel


class LinearisedFunction(torch.autograd.Function):
    """Stimuli to percepts (N, pixels), through `model.linearised`."""

    @staticmethod
    def forward(context: Any, stimuli: Tensor, model: PhospheneModel) -> Tensor:
        rows = stimuli.detach().contiguous().numpy()
        if not context.needs_input_grad[0]:
            return torch.from_numpy(model.percepts(rows))
        percepts, context.pull_back = model.linearised(rows)
        return torch.from_numpy(percepts)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(context.pull_back(upstream.numpy())), None
