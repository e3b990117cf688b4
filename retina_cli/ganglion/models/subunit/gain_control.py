"""The temporal network that the subunit model's cells share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.kernels.ring import Ring

# The spread of the first output weights: small, so that a cell starts near its first feature.
FIRST_OUTPUT = 0.05


class GainControl(nn.Module):
    """Causal dilated convolutions over each cell's features. A session gives the dilations.

    Cells differ by their `modulation` (2 * layers + 1, hidden, cells, 1): a gain and an offset for
    each layer, and then output weights.
    """

    def __init__(self, features: int, hidden: int, taps: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(hidden if index else features, hidden, (1, taps), bias=False)
            for index in range(layers)
        )
        self.output = nn.Parameter(FIRST_OUTPUT * torch.randn(hidden, 1, 1))

    def forward(self, features: Tensor, modulation: Tensor, dilations: tuple[int, ...]) -> Tensor:
        """(cells, clips, T, features) to (cells, clips, T - (taps - 1) * sum(dilations))."""
        state = features.transpose(0, 1).contiguous().permute(0, 3, 1, 2)
        terms = modulation.unbind()
        layer: Any
        for index, layer in enumerate(self.layers):
            drive = functional.conv2d(state, layer.weight, dilation=(1, dilations[index]))
            change = functional.silu(drive * (1 + terms[2 * index]) + terms[2 * index + 1])
            state = change + state[..., -change.shape[3] :] if index else change
        weights = (self.output + modulation[-1]).permute(1, 0, 2)
        return (state.permute(2, 0, 3, 1).flatten(1, 2) @ weights).view(
            len(weights), state.shape[0], -1
        )

    def streamer(
        self, modulation: Tensor, dilations: tuple[int, ...]
    ) -> Callable[[Tensor], Tensor]:
        """A function from the next features (cells, features) to the output (cells,)."""
        terms, stages = modulation[..., 0].mT.contiguous(), []
        layer: Any
        for index, layer in enumerate(self.layers):
            gap, taps = dilations[index], layer.kernel_size[1]
            past = Ring(gap * (taps - 1) + 1, (terms.shape[1], layer.in_channels), terms.device)
            matrix = layer.weight[:, :, 0].permute(2, 1, 0).flatten(0, 1)
            stages.append((past, gap, matrix, 1 + terms[2 * index], terms[2 * index + 1]))
        weights = self.output.flatten() + terms[-1]

        def step(state: Tensor) -> Tensor:
            for index, (past, gap, matrix, gain, offset) in enumerate(stages):
                drive = torch.cat(past.push(state)[::gap].unbind(), dim=1) @ matrix
                change = functional.silu(torch.addcmul(offset, drive, gain))
                state = change + state if index else change
            return torch.linalg.vecdot(state, weights)

        return step
