"""What the paper's three networks share: `nn`, `inn` and `cinn` all learn from pairs."""

from typing import ClassVar

import torch
from torch import Tensor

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


def with_noise(percepts: Tensor, share: float) -> Tensor:
    """Noise acts as a ridge: it teaches a network to ignore what no percept contains."""
    if not share:
        return percepts
    size = percepts.square().mean(dim=(1, 2), keepdim=True).sqrt()
    return percepts + share * size * torch.randn_like(percepts)
