"""The invertible network, trained with MSE and MMD."""

from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Steps
from retina_cli.prosthesis.encoders.base import PairBatch
from retina_cli.prosthesis.encoders.flows import glow_stack, original_order
from retina_cli.prosthesis.encoders.linear import start_at_ridge
from retina_cli.prosthesis.encoders.networks import PAPER_SCHEDULE, Network, NetworkOptions

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# MMD costs the square of its samples, so it sees only this many of a batch.
MMD_SAMPLES = 256


class InvertibleOptions(NetworkOptions):
    steps: Steps = 400
    batch_size: BatchSize = 256
    lr: Positive = 5e-4
    blocks: int = Field(2, ge=1, le=64)
    hidden: int = Field(128, ge=1, le=8192)
    direction: Literal["percept-to-stimulus", "stimulus-to-percept"] = "percept-to-stimulus"
    """The way in which the flow is trained forwards."""
    mmd_weight: NotNegative = 0.01
    noise: NotNegative = 0.45
    """Added to training percepts, as a share of their RMS."""
    linear_path: bool = True
    """A first, additive coupling fills the percept's padding with a linear encoder's stimulus,
    which the flow then corrects. It applies only from percept to stimulus."""


class Invertible(Network):
    """A flow between a percept and a stimulus that is padded with a latent to the same size.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", section 3.2.
        Ardizzone et al. (2019), "Analyzing Inverse Problems with Invertible Neural Networks".
    """

    Options = InvertibleOptions
    # The text says 9 blocks, but Table 2's counts are those of 15.
    paper: ClassVar = PAPER_SCHEDULE | {
        "blocks": 15,
        "hidden": 512,
        "mmd_weight": 0.1,
        "noise": 0.0,
        "lr": 3e-4,
        "linear_path": False,
    }
    options: InvertibleOptions

    def build(self) -> None:
        self.from_percept = self.options.direction == "percept-to-stimulus"
        self.has_linear = self.options.linear_path and self.from_percept
        sizes = (self.pixels, self.electrodes)
        self.width = sum(sizes) if self.has_linear else max(sizes)
        self.flow = glow_stack(self.width, self.options.blocks, self.options.hidden, bias=False)
        if self.has_linear:
            self.linear = nn.Linear(*sizes)
            self.order = nn.Buffer(original_order(self.flow))

    def prepare(self, data: "TrainingData") -> None:
        if self.has_linear:
            start_at_ridge(self.linear, data)

    def _padded(self, values: Tensor) -> Tensor:
        return functional.pad(values, (0, self.width - values.shape[1]))

    def _invert(self, percepts: Tensor) -> Tensor:
        flat = percepts.flatten(1)
        if self.has_linear:
            start = self.linear(flat)
            start = start.detach() if self.training else start  # It keeps its direct fit.
            found = self.flow(torch.cat([start, flat], dim=1), jac=False)[0]
            return found.index_select(1, self.order)
        return self.flow(self._padded(flat), rev=not self.from_percept, jac=False)[0]

    def propose(self, targets: Tensor) -> Tensor:
        scale = self.scale_of(targets)
        return scale * self._invert(targets / scale[..., None])[:, : self.electrodes]

    def pair_loss(self, batch: PairBatch) -> Tensor:
        scale = self.scale_of(batch.percepts)
        stimuli, percepts = batch.stimuli / scale, batch.percepts / scale[..., None]
        noisy = self.with_noise(percepts, self.options.noise)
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
