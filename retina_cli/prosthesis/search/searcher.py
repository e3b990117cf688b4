"""The search for torch tensors: from nothing, from a given stimulus, or along a video."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.patient.simulator import Simulator

if TYPE_CHECKING:
    from retina_cli.prosthesis.search.newton import NewtonSearch

# Multiples of the eight plausible patients. Only the stated patient repays a finer search.
ROBUST_ROUNDS, EXACT_ROUNDS, ROUNDS_A_FRAME = 16, 40, 8


class Searcher:
    """It works on the processor. Its stimuli meet every limit, and lie on the targets' device."""

    def __init__(self, patient: Patient, resolution: int, exact: bool) -> None:
        self.patient, self.resolution, self.exact = patient, resolution, exact
        self.limits = Limits(patient)

    @cached_property
    def search(self) -> "NewtonSearch":
        from retina_cli.prosthesis.search.newton import NewtonSearch

        return NewtonSearch(Simulator(self.patient, self.resolution), self.exact)

    @property
    def usual_rounds(self) -> int:
        """Thresholds, a choice of timing, and currents that cancel exactly each double it."""
        limits = self.patient.limits
        cancel = self.exact and limits.amplitude[0] < 0
        harder = sum([limits.in_microamps, bool(limits.ranges), cancel])
        return (EXACT_ROUNDS if self.exact else ROBUST_ROUNDS) * 2**harder

    def solve(self, targets: Tensor, rounds: int | None = None) -> Tensor:
        return self._find(targets, rounds or self.usual_rounds, None, hold=False)

    def refine(self, targets: Tensor, stimuli: Tensor, rounds: int) -> Tensor:
        return self._find(targets, rounds, stimuli, hold=False)

    def follow(self, frame: Tensor, last: Tensor, rounds: int | None = None) -> Tensor:
        """From the last frame's stimulus to this one's."""
        return self._find(frame, rounds or ROUNDS_A_FRAME, last, hold=True)

    def _find(self, targets: Tensor, rounds: int, start: Tensor | None, hold: bool) -> Tensor:
        first = None if start is None else start.cpu().numpy()
        found = self.search(targets.cpu().numpy(), rounds, first, hold)
        return self.limits(torch.from_numpy(found)).to(targets.device)
