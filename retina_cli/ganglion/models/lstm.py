"""The LSTM model (Appendix D)."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import Shape
from retina_cli.ganglion.models.recurrent import Recurrent


class LSTM(Recurrent):
    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.memory = nn.LSTM(options.latent, self.hidden, batch_first=True)
        for name, weight in self.memory.named_parameters():
            if name.startswith("weight"):
                nn.init.orthogonal_(weight)
        self.settle = nn.Sequential(nn.Dropout(0.2), nn.LayerNorm(self.hidden))
        self.residual = nn.Linear(self.hidden, self.hidden)
        self.readout = nn.Linear(self.hidden, shape.cells)

    def head(self, sequences: Tensor, fast: bool) -> Tensor:
        state = self.settle(self.memory(sequences)[0][:, -1])
        return self.readout(state + functional.elu(self.residual(state)))
