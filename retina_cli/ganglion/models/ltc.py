"""The liquid time-constant model."""

import ncps.torch
from torch import Tensor

from retina_cli.ganglion.kernels.sparse_ltc import run_sparsely
from retina_cli.ganglion.models.liquid import LiquidHead, LiquidOptions
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.recurrent import Recurrent


class LTCHead(LiquidHead):
    def forward(self, sequences: Tensor, fast: bool) -> Tensor:
        return run_sparsely(self.network, sequences) if fast else super().forward(sequences, fast)


class LTC(Recurrent):
    """The convolutional encoder, then sparsely wired leaky neurons, whose synapses change their
    time constants. Their differential equation is solved in a few steps for each input.

    References:
        Dobek et al. (2025), "Modeling Retinal Ganglion Cells with Neural Differential Equations",
        Appendix E.
        Hasani et al. (2021), "Liquid Time-constant Networks".
    """

    Options = LiquidOptions

    def build_readout(self, session: Session) -> LTCHead:
        return LTCHead(ncps.torch.LTC, session, self.options.latent, self.architecture)
