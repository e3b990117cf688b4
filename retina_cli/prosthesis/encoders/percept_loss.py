"""The loss of the encoders that learn through the simulator."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.settings import Positive
from retina_cli.core.training.devices import mixed_precision
from retina_cli.prosthesis.data.augment import jitter
from retina_cli.prosthesis.encoders.base import Encoder, RobustOptions

if TYPE_CHECKING:
    from retina_cli.prosthesis.data.targets import PictureBatch
    from retina_cli.prosthesis.encoders.training_data import TrainingData

LEGIBILITY = 0.04
# How hard a critic's view of the percept is shaken. See `jitter`.
SHAKE = 0.5


class PerceptOptions(RobustOptions):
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
    stimuli, error = encoder.deliver(proposed, batch.targets), data.error
    # Training meets one plausible patient in a step, and validation meets them all.
    turns = [int(torch.randint(error.draws, ()))] if encoder.training else range(error.draws)
    outcomes = [error(stimuli, batch.targets, turn) for turn in turns]
    loss, percepts = torch.stack([errors for errors, _ in outcomes]).mean(), outcomes[0][1]
    if options.loss == "mse":
        return loss
    assert batch.labels is not None
    # A changing critic and a shaking view leave nothing to exploit but looking like the digit.
    critic = data.critics[torch.randint(len(data.critics), ()) if encoder.training else 0]
    view = jitter(percepts, SHAKE) if encoder.training else percepts
    with mixed_precision(view):
        return loss + options.legibility * functional.cross_entropy(critic(view), batch.labels)
