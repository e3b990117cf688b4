"""The conditional invertible network, trained by likelihood."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import Steps
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.encoders.conditional_flow import ConditionalFlow, FlowOptions
from retina_cli.prosthesis.encoders.linear import ridge_inverse
from retina_cli.prosthesis.encoders.networks import PAPER_SCHEDULE

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# The linear encoder that the conditions start at is fitted on this many pairs.
PAIRS_TO_START_FROM = 32_768
# The noise that spreads stimuli off a device's discrete values, in normalised amplitudes.
SMOOTHING = 0.4


class CinnOptions(FlowOptions):
    lr: Positive = 3e-3
    # Longer training fits pairs better, and pictures, which are unlike any pair, worse.
    steps: Steps = 500
    ridge: Positive | None = 0.03
    """Start each block's condition at the linear encoder with this ridge."""
    speckle: NotNegative = 0.2
    """Multiply training percepts by smooth noise of this size: pictures are rougher."""


class Cinn(ConditionalFlow):
    """A normalising flow that learns how likely each stimulus is, given its percept.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", sections 3.3 and 4.4.
    """

    Options = CinnOptions
    paper: ClassVar = PAPER_SCHEDULE | {"ridge": None, "speckle": 0.0, "lr": 1e-3}
    options: CinnOptions

    @torch.no_grad()
    def prepare(self, data: "TrainingData") -> None:
        if self.options.ridge:
            inverse = ridge_inverse(data, self.options.ridge, PAIRS_TO_START_FROM)
            self.condition.weight.copy_(inverse.repeat(self.options.blocks, 1))
            self.condition.bias.zero_()

    def pair_loss(self, batch: PairBatch) -> Tensor:
        stimuli, percepts = batch
        limits = self.patient.limits
        if self.training and (limits.levels or limits.max_active or self.patient.pulsed):
            # Such stimuli are mostly exact zeros, and a density fitted to them peaks at darkness.
            stimuli = stimuli + SMOOTHING * self.scale_of(percepts) * torch.randn_like(stimuli)
        elif self.training and self.options.speckle:
            percepts = self._speckled(percepts)
        return -self.log_likelihood(stimuli, percepts).mean() / self.electrodes

    def _speckled(self, percepts: Tensor) -> Tensor:
        """The noise stands for detail that the array cannot show, so a coarse percept gets none."""
        size = self.options.speckle * max(0, 1 - self.electrodes / self.pixels)
        noise = torch.randn(len(percepts), *[self.resolution + 2] * 2, device=percepts.device)
        # The mean of 3x3 values has a third of their spread.
        return percepts * (1 + 3 * size * functional.avg_pool2d(noise, 3, 1))
