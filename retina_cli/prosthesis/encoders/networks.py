"""What the paper's three networks share: `nn`, `inn` and `cinn` all learn from pairs."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.settings import Positive, Scalar
from retina_cli.core.training.loop import BatchSize, Epochs, Steps
from retina_cli.prosthesis.encoders.base import Encoder, EncoderArchitecture, EncoderOptions

# The paper gives the batch size, and 20,000 steps: two epochs of its 10 million pairs.
PAPER_SCHEDULE: dict[str, Scalar] = {
    "batch_size": 1024,
    "epochs": 2,
    "steps": None,
    "normalise": False,
}
# Finer noise would average out under one phosphene, and so lose its effect at a high resolution.
NOISE_GRAINS_A_PITCH = 2


class NetworkOptions(EncoderOptions):
    epochs: Epochs = 2
    steps: Steps = 3000
    batch_size: BatchSize = 512
    max_gradient_norm: Positive | None = 1.0
    normalise: bool = True
    """Scale each pair to one brightness and sign. See `Network.scale_of`."""


class NetworkArchitecture(EncoderArchitecture):
    peak: Positive = 3.0
    """The magnitude of a normalised percept's brightest pixel."""
    faintest: Positive = 0.01
    """A percept that peaks below this is scaled as if it peaked here, not blown up further."""


class Network(Encoder):
    Architecture: ClassVar[type[EncoderArchitecture]] = NetworkArchitecture
    options: NetworkOptions
    architecture: NetworkArchitecture

    def scale_of(self, percepts: Tensor) -> Tensor:
        """(N, 1): what to divide a pair by before the network sees it.

        Where scaling a stimulus scales its percept, by any factor and sign, a network need learn
        only percepts that have one peak and are mostly bright, as pictures are.
        """
        flat = percepts.flatten(1)
        if not self.options.normalise:
            return torch.ones_like(flat[:, :1])
        if not self.patient.model_class.scales_with_stimulus:
            raise UsageError(
                f"Under the {self.patient.model} model a percept does not scale with its stimulus. "
                "Leave normalise out."
            )
        brightest = flat.abs().amax(dim=1, keepdim=True).clamp(min=self.architecture.faintest)
        scale = brightest / self.architecture.peak
        return torch.where(flat.sum(dim=1, keepdim=True) < 0, -scale, scale)

    def with_noise(self, percepts: Tensor, share: float) -> Tensor:
        """In training, add up to twice `share` of each percept's RMS.

        A picture is a percept plus detail that the array cannot show. Noise stands for that
        detail, and teaches a network not to chase it.
        """
        if not (share and self.training):
            return percepts
        side = min(self.resolution, round(NOISE_GRAINS_A_PITCH * self.electrodes**0.5))
        grains = torch.randn(len(percepts), 1, side, side, device=percepts.device)
        noise = functional.interpolate(grains, self.resolution, mode="bilinear", align_corners=True)
        rms = percepts.square().mean(dim=(1, 2), keepdim=True).sqrt()
        return percepts + 2 * share * rms * torch.rand_like(rms) * noise[:, 0] / noise.std()
