"""The closed-form continuous-time model."""

import ncps.torch

from retina_cli.ganglion.models.liquid import LiquidHead, LiquidOptions
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.recurrent import Recurrent


class CfC(Recurrent):
    """The convolutional encoder, then sparsely wired neurons that follow an approximate solution
    of the LTC's equation, and so need no solver.

    References:
        Dobek et al. (2025), "Modeling Retinal Ganglion Cells with Neural Differential Equations",
        Appendix E.
        Hasani et al. (2022), "Closed-form continuous-time neural networks".
    """

    Options = LiquidOptions

    def build_readout(self, session: Session) -> LiquidHead:
        return LiquidHead(ncps.torch.CfC, session, self.options.latent, self.architecture)
