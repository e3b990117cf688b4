"""A trained cINN, fine-tuned through the simulator."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Epochs, Steps
from retina_cli.prosthesis.encoders.conditional_flow import ConditionalFlow, FlowOptions
from retina_cli.prosthesis.encoders.percept_loss import PerceptOptions, percept_loss

if TYPE_CHECKING:
    from retina_cli.prosthesis.data.targets import PictureBatch
    from retina_cli.prosthesis.encoders.training_data import TrainingData


class TunedOptions(FlowOptions, PerceptOptions):
    epochs: Epochs = None
    steps: Steps = 2000
    batch_size: BatchSize = 256
    lr: Positive = 5e-4
    diversity: NotNegative = 1e-3
    """The weight of the reward for entropy."""


class TunedFlow(ConditionalFlow):
    """A cINN that goes on to learn from pictures, by the gradient of their percepts' error.

    Half of each batch is decoded at z = 0 and half at a random z. A reward for entropy keeps the
    random ones apart, in the directions that the percept hardly shows. This tuning is our own.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", gives the network.
    """

    Options = TunedOptions
    learns_from_pairs = False
    starts_from = "cinn"
    inherited = ("blocks", "hidden", "normalise", "linear_path")
    options: TunedOptions

    def prepare(self, data: "TrainingData") -> None:
        assert data.parent
        data.parent.restore(self)

    def picture_loss(self, batch: "PictureBatch", data: "TrainingData") -> Tensor:
        latent = self.origin(batch.targets)
        if self.training:
            latent[1::2] = torch.randn_like(latent[1::2])
        proposed, likelihood = self.decode(latent, batch.targets)
        loss = percept_loss(self, self.options, proposed, batch, data)
        if not self.training:
            return loss
        return loss + self.options.diversity * likelihood[1::2].mean() / self.electrodes
