"""One linear layer from percepts to stimuli, solved in closed form."""

from typing import TYPE_CHECKING, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.training.loop import Schedule
from retina_cli.prosthesis.encoders.base import Encoder
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

MOST_DIRECTIONS = 2048


class Linear(Encoder):
    """Ridge regression. Percepts fill few directions and pictures many, hence the ridge."""

    class Options(Schedule):
        epochs: int | None = 0
        ridge: float = Field(0.01, gt=0)

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        self.layer = nn.Linear(self.pixels, self.electrodes, bias=False)

    def propose(self, targets: Tensor) -> Tensor:
        return self.layer(targets.flatten(1))

    @torch.no_grad()
    def prepare(self, lesson: "Lesson") -> None:
        self.layer.weight.copy_(ridge_inverse(lesson, self.options.ridge))


def ridge_inverse(lesson: "Lesson", ridge: float, most: int | None = None) -> Tensor:
    """(electrodes, pixels) from one pass over the pairs. `ridge` is a share of the mean variance
    that an electrode gives the percepts."""
    assert lesson.pairs
    basis = _span_of_percepts(lesson) if lesson.pairs.resolution**2 > MOST_DIRECTIONS else None
    gram = cross = torch.zeros((), dtype=torch.float64, device=lesson.device)
    for batch in lesson.pairs.in_order(most):
        stimuli, percepts = (lesson.tensor(part).flatten(1) for part in batch)
        features = percepts if basis is None else percepts @ basis
        gram = gram + (features.T @ features).double()
        cross = cross + (features.T @ stimuli).double()
    gram.diagonal().add_(ridge * gram.trace() / cross.shape[1] + 1e-12)
    weights = torch.linalg.solve(gram, cross).float()
    return (weights if basis is None else basis @ weights).T


def _span_of_percepts(lesson: "Lesson") -> Tensor:
    """An orthonormal basis that keeps the normal equations small at a high resolution."""
    assert lesson.pairs
    count = min(MOST_DIRECTIONS, max(512, 2 * len(lesson.simulator.simulator.layout)))
    percepts = torch.cat(
        [lesson.tensor(part).flatten(1) for _, part in lesson.pairs.in_order(count)]
    )
    return torch.linalg.qr(percepts.T).Q
