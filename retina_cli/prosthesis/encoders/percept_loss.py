"""The loss of the encoders that learn through the simulator."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.settings import Positive
from retina_cli.core.training.devices import mixed_precision
from retina_cli.prosthesis.data.augment import jitter
from retina_cli.prosthesis.encoders.base import Encoder, EncoderOptions

if TYPE_CHECKING:
    from retina_cli.prosthesis.data.targets import PictureBatch
    from retina_cli.prosthesis.encoders.training_data import TrainingData

LEGIBILITY = 0.04
# The weight, beside the MSE, of the penalty on proposing amplitudes that the device lacks.
EXCESS_WEIGHT = 0.1
# How hard a critic's view of the percept is shaken. See `jitter`.
SHAKE = 0.5


class PerceptOptions(EncoderOptions):
    loss: Literal["mse", "legibility"] = "mse"
    legibility: Positive = LEGIBILITY
    """The weight of the critics' cross-entropy beside the MSE."""

    @property
    def needs_labels(self) -> bool:
        return self.loss == "legibility"

    def check_used(self) -> None:
        if self.loss != "legibility" and self.legibility != LEGIBILITY:
            raise UsageError("The weight legibility has no effect without --loss legibility.")


def percept_loss(
    encoder: Encoder,
    options: PerceptOptions,
    proposed: Tensor,
    batch: "PictureBatch",
    data: "TrainingData",
) -> Tensor:
    """How far the percepts of `proposed` are from the batch's targets."""
    percepts = data.simulator(encoder.deliver(proposed, batch.targets))
    loss = functional.mse_loss(percepts, batch.targets)
    loss = loss + EXCESS_WEIGHT * encoder.limits.excess(proposed)
    if options.loss == "mse":
        return loss
    assert batch.labels is not None
    # A changing critic and a shaking view leave nothing to exploit but looking like the digit.
    critic = data.critics[torch.randint(len(data.critics), ()) if encoder.training else 0]
    view = jitter(percepts, SHAKE) if encoder.training else percepts
    with mixed_precision(view):
        return loss + options.legibility * functional.cross_entropy(critic(view), batch.labels)
