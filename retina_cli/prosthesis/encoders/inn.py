"""The invertible network trained with MSE and MMD (section 3.2; Ardizzone et al. 2019)."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from retina_cli.prosthesis.encoders.base import PAPER_SCHEDULE, Encoder, NetworkOptions
from retina_cli.prosthesis.encoders.convolutional import with_noise
from retina_cli.prosthesis.encoders.flows import glow_stack
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

MMD_SAMPLES = 256


class Invertible(Encoder):
    """A flow between a percept and [stimulus, latent]. `direction` is the one trained forwards."""

    class Options(NetworkOptions):
        blocks: int = Field(3, ge=1, le=64)
        hidden: int = Field(512, ge=1, le=8192)
        direction: Literal["percept-to-stimulus", "stimulus-to-percept"] = "percept-to-stimulus"
        mmd_weight: float = Field(0.1, ge=0)
        noise: float = Field(0.3, ge=0)

    # The text says 9 blocks, but Table 2's counts are those of 15.
    paper: ClassVar = PAPER_SCHEDULE | {"blocks": 15, "noise": 0.0, "lr": 3e-4}

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        self.width = max(self.pixels, self.electrodes)
        self.flow = glow_stack(self.width, options.blocks, options.hidden, bias=False)
        self.from_percept = options.direction == "percept-to-stimulus"

    def _padded(self, values: Tensor) -> Tensor:
        return functional.pad(values, (0, self.width - values.shape[1]))

    def _invert(self, percepts: Tensor) -> Tensor:
        return self.flow(self._padded(percepts.flatten(1)), rev=not self.from_percept, jac=False)[0]

    def propose(self, targets: Tensor) -> Tensor:
        unit = self.unit_of(targets)
        return unit * self._invert(targets / unit[..., None])[:, : self.electrodes]

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        unit = self.unit_of(batch[1])
        stimuli, percepts = batch[0] / unit, batch[1] / unit[..., None]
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
