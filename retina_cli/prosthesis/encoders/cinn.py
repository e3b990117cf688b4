"""The conditional invertible network (sections 3.3 and 4.4)."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import RetinaError
from retina_cli.core.training.devices import mixed_precision
from retina_cli.prosthesis.encoders.base import PAPER_SCHEDULE, Encoder, NetworkOptions
from retina_cli.prosthesis.encoders.flows import glow_stack
from retina_cli.prosthesis.encoders.linear import ridge_inverse
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

PAIRS_TO_START_FROM = 32_768
SMOOTHING = 0.4
SEARCH_RATE = 0.02


class ConditionalFlow(Encoder):
    """A density over stimuli (N, electrodes) given percepts (N, H, W), decoded at z = 0."""

    class Options(NetworkOptions):
        lr: float = Field(3e-3, gt=0)
        # Longer training fits pairs better, and pictures, which are unlike any pair, worse.
        steps: int | None = 500
        blocks: int = Field(9, ge=1, le=64)
        hidden: int = Field(512, ge=1, le=8192)
        ridge: float | None = Field(0.03, gt=0)
        """Start each block's condition at the linear encoder with this ridge."""
        speckle: float = Field(0.2, ge=0)
        """Multiply training percepts by smooth noise of this size: pictures are rougher."""

    paper: ClassVar = PAPER_SCHEDULE | {"ridge": None, "speckle": 0.0, "lr": 1e-3}

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        if self.electrodes < 2:
            raise RetinaError("A flow needs at least two electrodes. Use --model e2e.")
        # Every block's own linear layer for the condition, as one product.
        self.condition = nn.Linear(self.pixels, options.blocks * self.electrodes)
        self.flow = glow_stack(
            self.electrodes, options.blocks, options.hidden, True, self.electrodes
        )

    def _conditions(self, percepts: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        unit = self.unit_of(percepts)
        with mixed_precision(percepts, self.training):
            features = self.condition(percepts.flatten(1) / unit).float()
        return features.split(self.electrodes, dim=1), unit

    def decode(self, latent: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Stimuli before the limits, and their log-likelihoods."""
        conditions, unit = self._conditions(targets)
        stimuli, log_det = self.flow(latent, c=conditions, rev=True)
        return unit * stimuli, _log_density(latent, unit) - log_det

    def log_likelihood(self, stimuli: Tensor, percepts: Tensor) -> Tensor:
        conditions, unit = self._conditions(percepts)
        latent, log_det = self.flow(stimuli / unit, c=conditions)
        return _log_density(latent, unit) + log_det

    def origin(self, targets: Tensor) -> Tensor:
        return targets.new_zeros(targets.shape[0], self.electrodes)

    def propose(self, targets: Tensor) -> Tensor:
        return self.decode(self.origin(targets), targets)[0]

    def search(self, targets: Tensor, latent: Tensor, steps: int) -> Tensor:
        """The most likely latent that gradient ascent from `latent` passes through."""
        best, highest = latent.clone(), torch.full_like(latent[:, 0], -math.inf)
        latent = latent.clone().requires_grad_()
        optimizer = torch.optim.Adam([latent], lr=SEARCH_RATE)
        for _ in range(steps + 1):
            with torch.enable_grad():
                likelihood = self.decode(latent, targets)[1]
                (latent.grad,) = torch.autograd.grad(-likelihood.sum(), latent)
            better = likelihood.detach() > highest
            best[better], highest[better] = latent.detach()[better], likelihood.detach()[better]
            optimizer.step()
        return best

    @torch.no_grad()
    def prepare(self, lesson: "Lesson") -> None:
        if self.options.ridge:
            inverse = ridge_inverse(lesson, self.options.ridge, PAIRS_TO_START_FROM)
            self.condition.weight.copy_(inverse.repeat(self.options.blocks, 1))
            self.condition.bias.zero_()

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        stimuli, percepts = batch
        if self.training and (self.patient.levels or self.patient.max_active):
            # Such stimuli are mostly exact zeros, and a density fitted to them peaks at darkness.
            stimuli = stimuli + SMOOTHING * self.unit_of(percepts) * torch.randn_like(stimuli)
        elif self.training and self.options.speckle:
            percepts = self._speckled(percepts)
        return -self.log_likelihood(stimuli, percepts).mean() / self.electrodes

    def _speckled(self, percepts: Tensor) -> Tensor:
        """The noise stands for detail that the array cannot show, so a coarse percept gets none."""
        size = self.options.speckle * max(0, 1 - self.electrodes / self.pixels)
        noise = torch.randn(len(percepts), *[self.resolution + 2] * 2, device=percepts.device)
        return percepts * (1 + 3 * size * functional.avg_pool2d(noise, 3, 1))


def _log_density(latent: Tensor, unit: Tensor) -> Tensor:
    return -(0.5 * (latent.square() + math.log(2 * math.pi)) + unit.abs().log()).sum(dim=1)
