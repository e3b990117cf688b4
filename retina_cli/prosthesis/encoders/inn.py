"""The invertible network, trained with MSE and MMD."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from retina_cli.core.settings import NotNegative
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.encoders.flows import glow_stack
from retina_cli.prosthesis.encoders.networks import (
    PAPER_SCHEDULE,
    Network,
    NetworkOptions,
    with_noise,
)

# MMD costs the square of its samples, so it sees only this many of a batch.
MMD_SAMPLES = 256


class InvertibleOptions(NetworkOptions):
    blocks: int = Field(3, ge=1, le=64)
    hidden: int = Field(512, ge=1, le=8192)
    direction: Literal["percept-to-stimulus", "stimulus-to-percept"] = "percept-to-stimulus"
    """The way in which the flow is trained forwards."""
    mmd_weight: NotNegative = 0.1
    noise: NotNegative = 0.3
    """Added to training percepts, as a share of their RMS."""


class Invertible(Network):
    """A flow between a percept and a stimulus that is padded with a latent to the same size.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", section 3.2.
        Ardizzone et al. (2019), "Analyzing Inverse Problems with Invertible Neural Networks".
    """

    Options = InvertibleOptions
    # The text says 9 blocks, but Table 2's counts are those of 15.
    paper: ClassVar = PAPER_SCHEDULE | {"blocks": 15, "noise": 0.0, "lr": 3e-4}
    options: InvertibleOptions

    def build(self) -> None:
        self.width = max(self.pixels, self.electrodes)
        self.flow = glow_stack(self.width, self.options.blocks, self.options.hidden, bias=False)
        self.from_percept = self.options.direction == "percept-to-stimulus"

    def _padded(self, values: Tensor) -> Tensor:
        return functional.pad(values, (0, self.width - values.shape[1]))

    def _invert(self, percepts: Tensor) -> Tensor:
        return self.flow(self._padded(percepts.flatten(1)), rev=not self.from_percept, jac=False)[0]

    def propose(self, targets: Tensor) -> Tensor:
        scale = self.scale_of(targets)
        return scale * self._invert(targets / scale[..., None])[:, : self.electrodes]

    def pair_loss(self, batch: PairBatch) -> Tensor:
        scale = self.scale_of(batch.percepts)
        stimuli, percepts = batch.stimuli / scale, batch.percepts / scale[..., None]
        noisy = with_noise(percepts, self.options.noise * self.training)
        if self.from_percept:
            found = self._invert(noisy)
            error = functional.mse_loss(found[:, : self.electrodes], stimuli)
            latent = torch.randn_like(found[:MMD_SAMPLES, self.electrodes :])
            expected = torch.cat([stimuli[:MMD_SAMPLES], latent], dim=1)
        else:
            expected = self._padded(stimuli)
            seen = self.flow(expected, jac=False)[0]
            error = functional.mse_loss(seen, self._padded(percepts.flatten(1)))
            found = self._invert(noisy[:MMD_SAMPLES])
        return error + self.options.mmd_weight * mmd(found[:MMD_SAMPLES], expected[:MMD_SAMPLES])


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Maximum mean discrepancy with the inverse multiquadric kernel (equations 16 and 17).

    The kernel's squared width is the number of dimensions.
    """

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        distances = x.square().sum(dim=1)[:, None] + y.square().sum(dim=1) - 2 * x @ y.T
        return (1 / (1 + distances / x.shape[1])).mean()

    return (kernel(a, a) - 2 * kernel(a, b) + kernel(b, b)).clamp(min=1e-8).sqrt()
