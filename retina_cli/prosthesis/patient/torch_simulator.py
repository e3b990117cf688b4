"""The simulator as a torch module, with exact gradients."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.phosphenes.axon_map import kernel
from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap


class TorchSimulator(nn.Module):
    """Stimuli (N, electrodes) to float32 percepts (N, H, W), on the stimuli's device.

    It has no parameters. A pixel's gradient is that of its winning axon segment. Where the whole
    axon sees no field, nothing wins and the gradient is zero, so start a search away from zero.
    """

    def __init__(self, patient: Patient | str | Path = "paper", resolution: int = 28) -> None:
        super().__init__()
        self.simulator = Simulator(patient, resolution)
        self._dense: dict[torch.device, DenseAxonMap] = {}

    def forward(self, stimuli: Tensor) -> Tensor:
        simulator = self.simulator
        simulator.check_shape(stimuli.shape)
        rows, size = torch.atleast_2d(stimuli).float(), simulator.resolution
        if rows.is_cpu:
            percepts = _Kernel.apply(rows, simulator)
        else:
            if rows.device not in self._dense:
                dense = DenseAxonMap(simulator.geometry, len(simulator.layout), size)
                self._dense[rows.device] = dense.to(rows.device)
            percepts = self._dense[rows.device](rows)
        # NaN loses every comparison, and would otherwise come out as a dark percept.
        percepts = percepts + 0 * rows.detach().sum(dim=1, keepdim=True)
        return percepts.view(*stimuli.shape[:-1], size, size)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stimuli: Tensor, simulator: Simulator) -> Tensor:
        groups = -(-len(stimuli) // kernel.LANES) if context.needs_input_grad[0] else 0
        out = torch.empty(len(stimuli), simulator.resolution**2, dtype=torch.float32)
        context.simulator = simulator
        context.winners = np.empty((groups, out.shape[1], kernel.LANES), np.float32)
        rows = stimuli.detach().contiguous().numpy()
        kernel.percepts(simulator.geometry, rows, out.numpy(), context.winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        out = upstream.new_empty(len(upstream), len(context.simulator.layout))
        geometry = context.simulator.geometry
        kernel.gradients(geometry, upstream.contiguous().numpy(), context.winners, out.numpy())
        return out, None
