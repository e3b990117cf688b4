"""The temporal network that the subunit model's cells share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import Ring

LAYERS = 3


class GainControl(nn.Module):
    """Causal dilated convolutions over each cell's features, which see `memory` frames back.

    Cells differ by their `character`: a gain and an offset for each layer, and output weights.
    """

    TRAITS = 2 * LAYERS + 1

    def __init__(self, features: int, hidden: int, memory: int) -> None:
        super().__init__()
        gaps = min(3, memory // LAYERS)
        room = memory // gaps - 1 if gaps else 2
        dilations = (1, max(1, room // 3), room - max(1, room // 3))
        self.unused = memory - gaps * sum(dilations)
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, hidden, (1, gaps + 1), dilation=(1, dilation), bias=False)
            for inputs, dilation in zip((features, hidden, hidden), dilations, strict=True)
        )
        self.output = nn.Parameter(0.05 * torch.randn(hidden, 1, 1))

    def forward(self, features: Tensor, character: Tensor) -> Tensor:
        """(cells, clips, T, features) to (cells, clips, T - memory)."""
        state = features[:, :, self.unused :].transpose(0, 1).contiguous().permute(0, 3, 1, 2)
        traits = character.unbind()
        for index, layer in enumerate(self.layers):
            change = functional.silu(layer(state) * (1 + traits[2 * index]) + traits[2 * index + 1])
            state = change + state[..., -change.shape[3] :] if index else change
        weights = (self.output + character[-1]).permute(1, 0, 2)
        return (state.permute(2, 0, 3, 1).flatten(1, 2) @ weights).view(
            len(weights), state.shape[0], -1
        )

    def streamer(self, character: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from the next features (cells, features) to the output (cells,)."""
        traits, stages = character[..., 0].mT.contiguous(), []
        layer: Any
        for index, layer in enumerate(self.layers):
            gap, taps = layer.dilation[1], layer.kernel_size[1]
            past = Ring(gap * (taps - 1) + 1, (traits.shape[1], layer.in_channels), traits.device)
            matrix = layer.weight[:, :, 0].permute(2, 1, 0).flatten(0, 1)
            stages.append((past, gap, matrix, 1 + traits[2 * index], traits[2 * index + 1]))
        weights = self.output.flatten() + traits[-1]

        def step(state: Tensor) -> Tensor:
            for index, (past, gap, matrix, gain, offset) in enumerate(stages):
                drive = torch.cat(past.push(state)[::gap].unbind(), dim=1) @ matrix
                change = functional.silu(torch.addcmul(offset, drive, gain))
                state = change + state if index else change
            return torch.linalg.vecdot(state, weights)

        return step
