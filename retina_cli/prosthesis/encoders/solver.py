"""An encoder that learns nothing: it searches for each picture's stimulus."""

import torch
from pydantic import Field
from torch import Tensor

from retina_cli.core.errors import UsageError
from retina_cli.core.training.loop import Epochs, Schedule
from retina_cli.prosthesis.encoders.base import Encoder, RobustOptions


class SolverOptions(RobustOptions):
    epochs: Epochs = 0
    rounds: int | None = Field(None, ge=1, le=10**6)
    """Passes through the simulator for one picture. By default it suits the patient."""

    def check_used(self) -> None:
        for name in Schedule.model_fields:
            if getattr(self, name) != getattr(SolverOptions(), name):
                raise UsageError(f"solver is not trained, so {name} has no effect. Leave it out.")


class Solver(Encoder):
    """Newton steps on each stimulus, through the exact simulator. This model is our own.

    References:
        Konermann et al. (2026), arXiv:2602.10906, solve the same task for a linearised simulator.
    """

    Options = SolverOptions
    learns_from_pairs, searches = False, True
    options: SolverOptions

    def build(self) -> None:
        """It has no layers."""

    def propose(self, targets: Tensor) -> Tensor:
        return self(targets) / self.limits.units

    @torch.no_grad()
    def forward(self, targets: Tensor, exact: bool = False) -> Tensor:
        return self.searcher(exact).solve(targets, self.options.rounds)
