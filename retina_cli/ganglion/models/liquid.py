"""What the LTC and the CfC share: an ncps network whose motor neurons are the cells."""

from typing import Any, ClassVar

from ncps.wirings import AutoNCP
from torch import Tensor

from retina_cli.core.errors import UsageError
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.recurrent import (
    RecurrentArchitecture,
    RecurrentHead,
    RecurrentOptions,
)


class LiquidOptions(RecurrentOptions):
    # Outputs lie within about [-1, 1], and this lets a rate span a factor of a thousand.
    log_rate_gain: ClassVar[float] = 3.5


class LiquidHead(RecurrentHead):
    """`kind` is `ncps.torch.LTC` or `ncps.torch.CfC`."""

    def __init__(
        self, kind: Any, session: Session, latent: int, architecture: RecurrentArchitecture
    ) -> None:
        super().__init__(session)
        if architecture.hidden <= session.cells + 2:
            raise UsageError(
                f"--hidden must be at least {session.cells + 3}: the cells and three more."
            )
        wiring = AutoNCP(architecture.hidden, session.cells, seed=architecture.wiring_seed)
        self.network = kind(latent, wiring, return_sequences=False, mixed_memory=True)

    def forward(self, sequences: Tensor, fast: bool) -> Tensor:
        return self.network(sequences)[0]
