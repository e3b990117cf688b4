"""An encoder trained end to end, through the exact simulator."""

from typing import TYPE_CHECKING, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.training.devices import mixed_precision
from retina_cli.core.training.loop import Schedule
from retina_cli.prosthesis.data.augment import jitter
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.encoders.base import Encoder
from retina_cli.prosthesis.encoders.down import Downsampling
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson


class PerceptOptions(Schedule):
    loss: Literal["mse", "legibility"] = "mse"
    legibility: float = Field(0.04, gt=0)
    """The weight of the critics' cross-entropy beside the MSE."""


def percept_loss(
    encoder: Encoder, proposed: Tensor, batch: tuple[Tensor, ...], lesson: "Lesson"
) -> Tensor:
    """How far the percepts of `proposed` are from the batch's targets."""
    percepts = lesson.simulator(encoder.deliver(proposed, batch[0]))
    loss = functional.mse_loss(percepts, batch[0]) + 0.1 * encoder.limits.excess(proposed)
    if encoder.options.loss == "mse":
        return loss
    # A changing critic and a shaking view leave nothing to exploit but looking like the digit.
    critic = lesson.critics[torch.randint(len(lesson.critics), ()) if encoder.training else 0]
    view = jitter(percepts, 0.5) if encoder.training else percepts
    with mixed_precision(view):
        return loss + encoder.options.legibility * functional.cross_entropy(critic(view), batch[1])


class EndToEnd(Encoder):
    """Downsampling, plus a correction from a residual network that sees the whole picture."""

    class Options(PerceptOptions):
        steps: int | None = 7000
        batch_size: int = Field(128, ge=2, le=1 << 16)
        lr: float = Field(4e-3, gt=0)
        max_gradient_norm: float | None = Field(0.05, gt=0)
        hidden: int = Field(384, ge=1, le=8192)
        blocks: int = Field(3, ge=0, le=64)

    learns_from_pairs = False

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        # Detail far finer than the electrodes cannot be shown, so the network is spared it.
        side = min(resolution, max(32, round(2 * self.electrodes**0.5)))
        shrink = torch.from_numpy(Frame(side).coverage(resolution, resolution))
        self.shrink = nn.Buffer(shrink, persistent=False)
        self.baseline = Downsampling(patient, resolution, Downsampling.Options())
        width = options.hidden
        self.first = nn.Linear(side**2, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
            )
            for _ in range(options.blocks)
        )
        # Without the norms, one bad step early on can cost several percent of MSE for good.
        self.norm, self.last = nn.LayerNorm(width), nn.Linear(width, self.electrodes)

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
        return self.baseline.propose(targets) + self.baseline.gain.detach() * correction

    @torch.no_grad()
    def prepare(self, lesson: "Lesson") -> None:
        self.baseline.prepare(lesson)
        self.last.weight.mul_(0.1)
        self.last.bias.zero_()

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        return percept_loss(self, self.propose(batch[0]), batch, lesson)
