"""The LSTM model."""

from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.recurrent import Recurrent, RecurrentHead

DROPOUT = 0.2


class LSTMHead(RecurrentHead):
    def __init__(self, session: Session, latent: int, hidden: int) -> None:
        super().__init__(session)
        self.memory = nn.LSTM(latent, hidden, batch_first=True)
        for name, weight in self.memory.named_parameters():
            if name.startswith("weight"):
                nn.init.orthogonal_(weight)
        self.settle = nn.Sequential(nn.Dropout(DROPOUT), nn.LayerNorm(hidden))
        self.residual = nn.Linear(hidden, hidden)
        self.dense = nn.Linear(hidden, session.cells)

    def forward(self, sequences: Tensor, fast: bool) -> Tensor:
        state = self.settle(self.memory(sequences)[0][:, -1])
        return self.dense(state + functional.elu(self.residual(state)))


class LSTM(Recurrent):
    """The convolutional encoder, a long short-term memory, and a residual layer to the cells.

    References:
        Dobek et al. (2025), "Modeling Retinal Ganglion Cells with Neural Differential Equations",
        Appendix D.
        Hochreiter and Schmidhuber (1997), "Long Short-Term Memory".
    """

    def build_readout(self, session: Session) -> LSTMHead:
        return LSTMHead(session, self.options.latent, self.architecture.hidden)
