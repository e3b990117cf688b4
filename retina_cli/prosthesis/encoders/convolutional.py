"""The paper's feed-forward network (section 4.3)."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.training.devices import mixed_precision
from retina_cli.prosthesis.encoders.base import PAPER_SCHEDULE, Encoder, NetworkOptions
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

MAP = 9


class Convolutional(Encoder):
    """A linear layer, three convolutions with batch norm and ELU, and a linear layer."""

    class Options(NetworkOptions):
        channels: int = Field(16, ge=1, le=1024)
        hidden: int = Field(32, ge=1, le=1024)
        noise: float = Field(0.3, ge=0)

    # The paper gives no widths. These come near its parameter counts at both resolutions.
    paper: ClassVar = PAPER_SCHEDULE | {"channels": 58, "hidden": 98, "noise": 0.0}

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        outer, inner = options.channels, options.hidden
        self.first = nn.Linear(self.pixels, outer * MAP**2)
        self.convolutions = nn.Sequential()
        for inputs, outputs in ((outer, inner), (inner, inner), (inner, outer)):
            block = (nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ELU())
            self.convolutions.extend(block)
        self.last = nn.Linear(outer * MAP**2, self.electrodes)

    def propose(self, targets: Tensor) -> Tensor:
        unit = self.unit_of(targets)
        with mixed_precision(targets, self.training):
            maps = (
                self.first(targets.flatten(1) / unit)
                .unflatten(1, (MAP, MAP, -1))
                .permute(0, 3, 1, 2)
            )
            return unit * self.last(self.convolutions(maps).permute(0, 2, 3, 1).flatten(1)).float()

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        stimuli, percepts = batch
        return super().loss(
            (stimuli, with_noise(percepts, self.options.noise * self.training)), lesson
        )


def with_noise(percepts: Tensor, share: float) -> Tensor:
    """Noise acts as a ridge: it teaches a network to ignore what no percept contains."""
    if not share:
        return percepts
    size = percepts.square().mean(dim=(1, 2), keepdim=True).sqrt()
    return percepts + share * size * torch.randn_like(percepts)
