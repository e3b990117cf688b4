"""The paper's feed-forward network."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.settings import NotNegative
from retina_cli.core.training.devices import mixed_precision
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.encoders.networks import (
    PAPER_SCHEDULE,
    Network,
    NetworkArchitecture,
    NetworkOptions,
)


class ConvolutionalOptions(NetworkOptions):
    channels: int = Field(16, ge=1, le=1024)
    """Into the first convolution, and out of the last."""
    hidden: int = Field(32, ge=1, le=1024)
    """Channels between the convolutions."""
    noise: NotNegative = 0.3
    """Added to training percepts, as a share of their RMS."""


class ConvolutionalArchitecture(NetworkArchitecture):
    map_side: int = Field(9, ge=1)
    """The height and width of the maps that are convolved: those of the paper's array."""


class Convolutional(Network):
    """A linear layer, three convolutions with batch norm and ELU, and a linear layer.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", section 4.3.
    """

    Options, Architecture = ConvolutionalOptions, ConvolutionalArchitecture
    # The paper gives no widths. These come near its parameter counts at both resolutions.
    paper: ClassVar = PAPER_SCHEDULE | {"channels": 58, "hidden": 98, "noise": 0.0}
    options: ConvolutionalOptions
    architecture: ConvolutionalArchitecture

    def build(self) -> None:
        outer, inner = self.options.channels, self.options.hidden
        features = outer * self.architecture.map_side**2
        self.first = nn.Linear(self.pixels, features)
        self.convolutions = nn.Sequential()
        for inputs, outputs in ((outer, inner), (inner, inner), (inner, outer)):
            block = (nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ELU())
            self.convolutions.extend(block)
        self.last = nn.Linear(features, self.electrodes)

    def propose(self, targets: Tensor) -> Tensor:
        scale, side = self.scale_of(targets), self.architecture.map_side
        with mixed_precision(targets, self.training):
            maps = self.first(targets.flatten(1) / scale).unflatten(1, (side, side, -1))
            maps = self.convolutions(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            return scale * self.last(maps.flatten(1)).float()

    def pair_loss(self, batch: PairBatch) -> Tensor:
        noisy = self.with_noise(batch.percepts, self.options.noise)
        return super().pair_loss(PairBatch(batch.stimuli, noisy))
