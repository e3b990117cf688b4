"""A trained cINN, fine-tuned through the simulator."""

from typing import TYPE_CHECKING, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from retina_cli.prosthesis.encoders.cinn import ConditionalFlow
from retina_cli.prosthesis.encoders.e2e import PerceptOptions, percept_loss

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson


class TunedFlow(ConditionalFlow):
    """Half of each batch is decoded at z = 0 and half at a random z. A reward for entropy keeps
    the random ones apart, in the directions that the percept hardly shows."""

    class Options(PerceptOptions):
        steps: int | None = 2000
        lr: float = Field(5e-4, gt=0)
        max_gradient_norm: float | None = 1.0
        blocks: int = 9
        hidden: int = 512
        normalise: bool = True
        diversity: float = Field(1e-3, ge=0)

    paper: ClassVar = {}
    learns_from_pairs = False
    starts_from = "cinn"

    def prepare(self, lesson: "Lesson") -> None:
        assert lesson.parent
        lesson.parent.restore(self)

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        latent = self.origin(batch[0])
        if self.training:
            latent[1::2] = torch.randn_like(latent[1::2])
        proposed, likelihood = self.decode(latent, batch[0])
        loss = percept_loss(self, proposed, batch, lesson)
        if not self.training:
            return loss
        return loss + self.options.diversity * likelihood[1::2].mean() / self.electrodes
