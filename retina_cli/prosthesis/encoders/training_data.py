"""What an encoder learns from."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from retina_cli.core.storage.runs import Run
from retina_cli.prosthesis.data.pairs import PairArrays, Pairs
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.patient.expected_error import ExpectedError
from retina_cli.prosthesis.patient.limits import amplitudes_of
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator


@dataclass
class TrainingData:
    error: ExpectedError
    targets: Targets
    """Training pictures. An encoder that learns from pairs does not use them."""
    device: str
    pairs: Pairs | None = None
    """Set only for encoders that learn from pairs."""
    parent: Run | None = None
    """Set only for encoders that start from another run."""

    @property
    def simulator(self) -> TorchSimulator:
        return self.error.simulator

    @cached_property
    def critics(self) -> list[nn.Module]:
        """The digit classifiers that the legibility loss consults."""
        from retina_cli.prosthesis.data.classifiers import CRITICS, trained_classifier

        resolution = self.simulator.simulator.resolution
        return [
            trained_classifier(name, self.targets.name, resolution).to(self.device)
            for name in CRITICS
        ]

    def tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def pair_batch(self, arrays: PairArrays) -> PairBatch:
        """In units that are near 1, whatever the patient's are."""
        stimuli = self.simulator.in_model_units(self.tensor(arrays.stimuli))
        percepts, white = self.tensor(arrays.percepts), self.error.patient.white
        return PairBatch(amplitudes_of(stimuli), percepts if white == 1 else percepts / white)
