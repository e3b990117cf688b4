"""One linear layer from percepts to stimuli, solved in closed form."""

from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from retina_cli.core.settings import Positive
from retina_cli.core.training.loop import Epochs
from retina_cli.prosthesis.encoders.base import Encoder, EncoderOptions

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# Past this many pixels, the normal equations are set up in a basis of no more directions.
MOST_DIRECTIONS = 2048
RIDGE = 0.03
# The linear encoder that a flow starts from is fitted on this many pairs.
PAIRS_TO_START_FROM = 32_768


class LinearOptions(EncoderOptions):
    epochs: Epochs = 0
    ridge: Positive = RIDGE
    """As a share of the mean variance that an electrode gives the percepts."""


class Linear(Encoder):
    """Ridge regression from percepts to stimuli.

    Percepts fill few directions and pictures many, which is why it needs the ridge.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", where it is a baseline.
    """

    Options = LinearOptions
    paper: ClassVar = {"ridge": 0.01}
    options: LinearOptions

    def build(self) -> None:
        self.layer = nn.Linear(self.pixels, self.electrodes, bias=False)

    def propose(self, targets: Tensor) -> Tensor:
        return self.layer(targets.flatten(1))

    @torch.no_grad()
    def prepare(self, data: "TrainingData") -> None:
        self.layer.weight.copy_(ridge_inverse(data, self.options.ridge))


@torch.no_grad()
def start_at_ridge(layer: nn.Linear, data: "TrainingData", ridge: float = RIDGE) -> None:
    """Make a network's layer the linear encoder, or as many copies of it as fit."""
    inverse = ridge_inverse(data, ridge, PAIRS_TO_START_FROM)
    layer.weight.view(-1, *inverse.shape).copy_(inverse)
    layer.bias.zero_()


def ridge_inverse(data: "TrainingData", ridge: float, most: int | None = None) -> Tensor:
    """(electrodes, pixels) from one pass over the pairs, or over the first `most`."""
    assert data.pairs
    basis = _span_of_percepts(data) if data.pairs.resolution**2 > MOST_DIRECTIONS else None
    gram = cross = torch.zeros((), dtype=torch.float64, device=data.device)
    for batch in map(data.pair_batch, data.pairs.in_order(most)):
        stimuli, percepts = batch.stimuli, batch.percepts.flatten(1)
        features = percepts if basis is None else percepts @ basis
        gram = gram + (features.T @ features).double()
        cross = cross + (features.T @ stimuli).double()
    gram.diagonal().add_(ridge * gram.trace() / cross.shape[1] + 1e-12)
    weights = torch.linalg.solve(gram, cross).float()
    return (weights if basis is None else basis @ weights).T


def _span_of_percepts(data: "TrainingData") -> Tensor:
    """An orthonormal basis that keeps the normal equations small at a high resolution."""
    assert data.pairs
    count = min(MOST_DIRECTIONS, max(512, 2 * len(data.pairs.patient.layout)))
    percepts = [data.tensor(batch.percepts).flatten(1) for batch in data.pairs.in_order(count)]
    return torch.linalg.qr(torch.cat(percepts).T).Q
