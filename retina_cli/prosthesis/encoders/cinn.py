"""The conditional invertible network, trained by likelihood."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Steps
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.encoders.conditional_flow import ConditionalFlow, FlowOptions
from retina_cli.prosthesis.encoders.linear import RIDGE, start_at_ridge
from retina_cli.prosthesis.encoders.networks import PAPER_SCHEDULE

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# The noise that spreads stimuli off a device's discrete values, in normalised amplitudes.
LEAST_SMOOTHING = 0.4


class CinnOptions(FlowOptions):
    lr: Positive = 3e-3
    steps: Steps = 500
    batch_size: BatchSize = 256
    ridge: Positive | None = RIDGE
    """Start the conditions at the linear encoder with this ridge."""
    noise: NotNegative = 0.3
    """Added to training percepts, as a share of their RMS."""
    speckle: NotNegative = 0.0
    """Multiply training percepts by smooth noise of this size."""
    smoothing: NotNegative = 0.35
    """Noise added to training stimuli. It draws the answer at z = 0 towards the mean stimulus."""


class Cinn(ConditionalFlow):
    """A normalising flow that learns how likely each stimulus is, given its percept.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", sections 3.3 and 4.4.
    """

    Options = CinnOptions
    paper: ClassVar = PAPER_SCHEDULE | {
        "blocks": 9,
        "hidden": 512,
        "linear_path": False,
        "ridge": None,
        "noise": 0.0,
        "smoothing": 0.0,
        "lr": 1e-3,
    }
    options: CinnOptions

    @property
    def keeps_condition(self) -> bool:
        return self.options.linear_path and bool(self.options.ridge)

    def prepare(self, data: "TrainingData") -> None:
        if self.options.ridge:
            start_at_ridge(self.condition, data, self.options.ridge)

    def pair_loss(self, batch: PairBatch) -> Tensor:
        stimuli, percepts = batch
        limits, smoothing = self.patient.limits, self.options.smoothing
        if limits.levels or limits.max_active or limits.in_microamps:
            # Such stimuli are mostly exact zeros, and a density fitted to them peaks at darkness.
            smoothing = max(smoothing, LEAST_SMOOTHING)
        if self.training and self.options.speckle:
            percepts = self._speckled(percepts)
        percepts = self.with_noise(percepts, self.options.noise)
        if self.training and smoothing:
            stimuli = stimuli + smoothing * self.scale_of(percepts) * torch.randn_like(stimuli)
        return -self.log_likelihood(stimuli, percepts).mean() / self.electrodes

    def _speckled(self, percepts: Tensor) -> Tensor:
        """The noise stands for detail that the array cannot show, so a coarse percept gets none."""
        size = self.options.speckle * max(0, 1 - self.electrodes / self.pixels)
        noise = torch.randn(len(percepts), *[self.resolution + 2] * 2, device=percepts.device)
        # The mean of 3x3 values has a third of their spread.
        return percepts * (1 + 3 * size * functional.avg_pool2d(noise, 3, 1))
