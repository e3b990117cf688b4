"""The numba kernel and its exact gradient, as one step of torch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retina_cli.prosthesis.phosphenes.axon_map import kernel
from retina_cli.prosthesis.phosphenes.axon_map.geometry import Geometry


class KernelFunction(torch.autograd.Function):
    """Stimuli (N, electrodes) to percepts (N, pixels)."""

    @staticmethod
    def forward(context: Any, stimuli: Tensor, geometry: Geometry, pixels: int) -> Tensor:
        groups = -(-len(stimuli) // kernel.LANES) if context.needs_input_grad[0] else 0
        out = torch.empty(len(stimuli), pixels, dtype=torch.float32)
        context.geometry, context.electrodes = geometry, stimuli.shape[1]
        context.winners = np.empty((groups, out.shape[1], kernel.LANES), np.float32)
        rows = stimuli.detach().contiguous().numpy()
        kernel.percepts(geometry, rows, out.numpy(), context.winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        out = upstream.new_empty(len(upstream), context.electrodes)
        kernel.gradients(
            context.geometry, upstream.contiguous().numpy(), context.winners, out.numpy()
        )
        return out, None, None
