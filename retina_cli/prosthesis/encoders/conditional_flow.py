"""The network of `cinn` and `cinn-tuned`, which differ in how they are trained."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError
from retina_cli.core.training.devices import mixed_precision
from retina_cli.core.training.soap import Soap
from retina_cli.prosthesis.encoders.flows import glow_stack
from retina_cli.prosthesis.encoders.networks import Network, NetworkOptions

# Adam's step in the latent, whose prior has a standard deviation of 1.
SEARCH_RATE = 0.02


class FlowOptions(NetworkOptions):
    blocks: int = Field(4, ge=1, le=64)
    hidden: int = Field(256, ge=1, le=8192)
    linear_path: bool = True
    """The flow is conditioned on a linear encoder's stimulus, and models what that misses."""


class ConditionalFlow(Network):
    """A density over stimuli (N, electrodes) given percepts (N, H, W), decoded at z = 0."""

    options: FlowOptions

    def build(self) -> None:
        if self.electrodes < 2:
            raise RetinaError("A flow needs at least two electrodes. Use --model e2e.")
        blocks, hidden = self.options.blocks, self.options.hidden
        # In the paper every block has its own linear layer for the condition. This is all of them.
        layers = 1 if self.options.linear_path else blocks
        self.condition = nn.Linear(self.pixels, layers * self.electrodes)
        self.flow = glow_stack(
            self.electrodes, blocks, hidden, bias=True, condition=self.electrodes
        )

    @property
    def keeps_condition(self) -> bool:
        """Whether training leaves the layer that reads the percept as it was first fitted."""
        return False

    def _conditions(self, percepts: Tensor) -> tuple[tuple[Tensor, ...], Tensor | float, Tensor]:
        """Each block's condition, the stimulus that the flow adds to, and the scale."""
        scale = self.scale_of(percepts)
        with mixed_precision(percepts, self.training):
            features = self.condition(percepts.flatten(1) / scale).float()
        if self.training and self.keeps_condition:
            features = features.detach()
        if self.options.linear_path:
            return (features,) * self.options.blocks, features, scale
        return features.split(self.electrodes, dim=1), 0.0, scale

    def decode(self, latent: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Stimuli before the limits, and their log-likelihoods."""
        conditions, base, scale = self._conditions(targets)
        stimuli, log_det = self.flow(latent, c=conditions, rev=True)
        return scale * (base + stimuli), _log_density(latent, scale) - log_det

    def log_likelihood(self, stimuli: Tensor, percepts: Tensor) -> Tensor:
        conditions, base, scale = self._conditions(percepts)
        latent, log_det = self.flow(stimuli / scale - base, c=conditions)
        return _log_density(latent, scale) + log_det

    def origin(self, targets: Tensor) -> Tensor:
        return targets.new_zeros(targets.shape[0], self.electrodes)

    def propose(self, targets: Tensor) -> Tensor:
        return self.decode(self.origin(targets), targets)[0]

    def search(self, targets: Tensor, latent: Tensor, steps: int) -> Tensor:
        """The most likely latent that gradient ascent from `latent` passes through."""
        best, highest = latent.clone(), torch.full_like(latent[:, 0], -math.inf)
        latent = latent.clone().requires_grad_()
        optimizer = Soap([{"params": [latent]}], SEARCH_RATE, weight_decay=0)
        for _ in range(steps + 1):
            with torch.enable_grad():
                likelihood = self.decode(latent, targets)[1]
                (latent.grad,) = torch.autograd.grad(-likelihood.sum(), latent)
            better = likelihood.detach() > highest
            best[better], highest[better] = latent.detach()[better], likelihood.detach()[better]
            optimizer.step()
        return best


def _log_density(latent: Tensor, scale: Tensor) -> Tensor:
    return -(0.5 * (latent.square() + math.log(2 * math.pi)) + scale.abs().log()).sum(dim=1)
