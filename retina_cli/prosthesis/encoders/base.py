"""What every encoder has in common."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.training.loop import Schedule
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.patient.placement import Layout

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

# The paper gives the batch size, and 20,000 steps: two epochs of its 10 million pairs.
PAPER_SCHEDULE = {"batch_size": 1024, "epochs": 2, "steps": None, "normalise": False}
PEAK, DARK = 3.0, 0.01


class NetworkOptions(Schedule):
    """For the networks that learn from pairs."""

    epochs: int | None = 2
    steps: int | None = 3000
    batch_size: int = Field(512, ge=2, le=1 << 16)
    max_gradient_norm: float | None = Field(1.0, gt=0)
    normalise: bool = True


class Encoder(nn.Module):
    """Targets (N, H, W) in [0, 1] to stimuli (N, electrodes) within the patient's limits."""

    Options: ClassVar[type[Schedule]]
    """Its defaults are the quick preset."""
    paper: ClassVar[dict[str, Any]] = {}
    """What the paper preset changes."""
    learns_from_pairs: ClassVar[bool] = True
    starts_from: ClassVar[str | None] = None

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__()
        self.patient, self.resolution, self.options = patient, resolution, options
        self.layout = Layout.of(patient)
        self.electrodes, self.pixels = len(self.layout), resolution**2
        self.limits = Limits(patient)

    def propose(self, targets: Tensor) -> Tensor:
        """Stimuli, before the limits."""
        raise NotImplementedError

    def prepare(self, lesson: "Lesson") -> None:
        """Set weights from the data, before any gradient step."""

    def loss(self, batch: tuple[Tensor, ...], lesson: "Lesson") -> Tensor:
        """A batch is (stimuli, percepts) from pairs, or else (targets,) or (targets, labels)."""
        if self.learns_from_pairs:
            return functional.mse_loss(self.propose(batch[1]), batch[0])
        return functional.mse_loss(lesson.simulator(self(batch[0])), batch[0])

    def unit_of(self, percepts: Tensor) -> Tensor:
        """(N, 1): what to divide a pair by before a network sees it.

        Scaling a stimulus scales its percept, by any factor and sign. So under `normalise` a
        network need learn only percepts that peak at `PEAK` and are mostly bright, as pictures are.
        """
        flat = percepts.flatten(1)
        if not self.options.normalise:
            return torch.ones_like(flat[:, :1])
        peak = flat.abs().amax(dim=1, keepdim=True).clamp(min=DARK) / PEAK
        return torch.where(flat.sum(dim=1, keepdim=True) < 0, -peak, peak)

    def forward(self, targets: Tensor) -> Tensor:
        return self.deliver(self.propose(targets), targets)

    def deliver(self, proposed: Tensor, targets: Tensor) -> Tensor:
        """Apply the limits. A black target gets no current."""
        lit = targets.flatten(1).amax(dim=1, keepdim=True) > 0
        return torch.where(lit, self.limits(proposed), 0.0)
