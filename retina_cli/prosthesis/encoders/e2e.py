"""An encoder trained end to end, through the exact simulator."""

from typing import TYPE_CHECKING

import torch
from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.settings import Positive
from retina_cli.core.training.devices import mixed_precision
from retina_cli.core.training.loop import BatchSize, Steps
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.encoders.base import Encoder, EncoderArchitecture
from retina_cli.prosthesis.encoders.down import DownOptions, Downsampling
from retina_cli.prosthesis.encoders.percept_loss import PerceptOptions, percept_loss

if TYPE_CHECKING:
    from retina_cli.prosthesis.data.targets import PictureBatch
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# The network sees two pixels for each electrode along a side, and never fewer than this many.
FEWEST_PIXELS_A_SIDE = 32
# The last layer starts this much smaller than usual, so that training starts near `down`.
FIRST_CORRECTION = 0.1


class EndToEndOptions(PerceptOptions):
    steps: Steps = 7000
    batch_size: BatchSize = 128
    lr: Positive = 4e-3
    max_gradient_norm: Positive | None = 0.05
    hidden: int = Field(384, ge=1, le=8192)
    blocks: int = Field(3, ge=0, le=64)


class EndToEndArchitecture(EncoderArchitecture):
    input_side: int = Field(ge=1)
    """Targets are shrunk to this size first: detail finer than the electrodes cannot be shown."""

    @classmethod
    def choose(cls, electrodes: int, resolution: int) -> "EndToEndArchitecture":
        enough = max(FEWEST_PIXELS_A_SIDE, round(2 * electrodes**0.5))
        return cls(input_side=min(resolution, enough))


class EndToEnd(Encoder):
    """Downsampling, plus a correction from a residual network that sees the whole picture.

    It learns from pictures, by the gradient of their percepts' error. This model is our own.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", sets the task.
    """

    Options, Architecture = EndToEndOptions, EndToEndArchitecture
    learns_from_pairs = False
    options: EndToEndOptions
    architecture: EndToEndArchitecture

    def build(self) -> None:
        side, resolution = self.architecture.input_side, self.resolution
        shrink = torch.from_numpy(Frame(side).coverage(resolution, resolution))
        self.shrink = nn.Buffer(shrink, persistent=False)
        self.baseline = Downsampling(self.patient, resolution, DownOptions(), EncoderArchitecture())
        width = self.options.hidden
        self.first = nn.Linear(side**2, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
            )
            for _ in range(self.options.blocks)
        )
        # Without the norms, one bad step early on can cost several percent of MSE for good.
        self.norm, self.last = nn.LayerNorm(width), nn.Linear(width, self.limits.units.numel())

    def propose(self, targets: Tensor) -> Tensor:
        small = (
            targets
            if len(self.shrink) == self.resolution
            else self.shrink @ targets @ self.shrink.T
        )
        with mixed_precision(targets, self.training):
            features = self.first(small.flatten(1))
            for block in self.blocks:
                features = features + block(features)
            correction = self.last(self.norm(features)).float()
        start, gain = self.baseline.propose(targets), self.baseline.gain.detach()
        if self.limits.pulsed:  # A frequency or a phase is corrected on the scale of its range.
            gain = torch.cat([gain[None], 1 - self.limits.least_timing / self.limits.units[0, 1:]])
        return start + gain * correction.view_as(start)

    @torch.no_grad()
    def prepare(self, data: "TrainingData") -> None:
        self.baseline.prepare(data)
        self.last.weight.mul_(FIRST_CORRECTION)
        self.last.bias.zero_()

    def picture_loss(self, batch: "PictureBatch", data: "TrainingData") -> Tensor:
        return percept_loss(self, self.options, self.propose(batch.targets), batch, data)
