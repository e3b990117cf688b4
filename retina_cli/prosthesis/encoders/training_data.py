"""What an encoder learns from."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from retina_cli.core.storage.runs import Run
from retina_cli.prosthesis.data.pairs import Pairs
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator


@dataclass
class TrainingData:
    simulator: TorchSimulator
    targets: Targets
    """Training pictures. An encoder that learns from pairs does not use them."""
    device: str
    pairs: Pairs | None = None
    """Set only for encoders that learn from pairs."""
    parent: Run | None = None
    """Set only for encoders that start from another run."""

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
