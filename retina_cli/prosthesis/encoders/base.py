"""What every encoder has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import Scalar, Settings
from retina_cli.core.training.loop import Schedule
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.search.searcher import Searcher

if TYPE_CHECKING:
    from retina_cli.prosthesis.data.targets import PictureBatch
    from retina_cli.prosthesis.encoders.training_data import TrainingData


class PairBatch(NamedTuple):
    stimuli: Tensor
    """Amplitudes (N, electrodes), in thresholds."""
    percepts: Tensor
    """(N, H, W), on the scale of pictures."""

    def part(self, rows: slice) -> "PairBatch":
        return PairBatch(self.stimuli[rows], self.percepts[rows])


class EncoderOptions(Schedule):
    """What a user may set. The defaults are the quick preset."""

    @property
    def robust(self) -> bool:
        """Whether it allows for faults, and for doubt about the patient."""
        return False

    @property
    def needs_labels(self) -> bool:
        return False


class RobustOptions(EncoderOptions):
    exact: bool = False
    """Take the patient file at its word: no faults, no doubt, and no cost for stray light."""

    @property
    def robust(self) -> bool:
        return not self.exact


class EncoderArchitecture(Settings):
    """The numbers, besides the options, that give the weights their meaning. A run stores them,
    so that changing a default here leaves it as it was."""

    @classmethod
    def choose(cls, electrodes: int, resolution: int) -> "EncoderArchitecture":
        """That of a new run."""
        return cls()


class Encoder(nn.Module, ABC):
    """Targets (N, H, W) in [0, 1] to stimuli within the patient's limits, in the patient's units.

    Arguments:
        patient: Whose electrodes to drive.
        resolution: H and W.
        options: An instance of the encoder's `Options`.
        architecture: An instance of its `Architecture`.
    """

    Options: ClassVar[type[EncoderOptions]]
    Architecture: ClassVar[type[EncoderArchitecture]] = EncoderArchitecture
    paper: ClassVar[Mapping[str, Scalar] | None] = None
    """The options that the paper preset changes, or None for a model that is not in the paper."""
    learns_from_pairs: ClassVar[bool] = True
    """Whether training minimises `pair_loss` or `picture_loss`."""
    searches: ClassVar[bool] = False
    """Whether it has no weights, and finds each stimulus through the simulator."""
    starts_from: ClassVar[str | None] = None
    """The model whose run `--from` names."""
    inherited: ClassVar[tuple[str, ...]] = ()
    """Options that fix the shape of that run's weights, so `--from` copies them."""

    def __init__(
        self,
        patient: Patient,
        resolution: int,
        options: EncoderOptions,
        architecture: EncoderArchitecture,
    ) -> None:
        super().__init__()
        self.patient, self.resolution = patient, resolution
        self.options, self.architecture = options, architecture
        self.electrodes, self.pixels = len(patient.layout), resolution**2
        self.limits = Limits(patient)
        self._searchers: dict[bool, Searcher] = {}
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Make the layers."""

    @abstractmethod
    def propose(self, targets: Tensor) -> Tensor:
        """Stimuli before the limits, in `limits.units`. Amplitudes alone, (N, electrodes), do for
        any phosphene model."""

    def prepare(self, data: "TrainingData") -> None:
        """Set weights from the data, before any gradient step."""

    def pair_loss(self, batch: PairBatch) -> Tensor:
        """By default, the error in guessing the stimuli behind percepts."""
        return functional.mse_loss(self.propose(batch.percepts), batch.stimuli)

    def picture_loss(self, batch: "PictureBatch", data: "TrainingData") -> Tensor:
        """By default, the error of what the patient sees."""
        return functional.mse_loss(data.simulator.seen(self(batch.targets)), batch.targets)

    def forward(self, targets: Tensor, exact: bool = False) -> Tensor:
        """`exact` matters only to an encoder that searches."""
        return self.deliver(self.propose(targets), targets)

    def searcher(self, exact: bool) -> Searcher:
        """An encoder that was made with `exact` always searches for the stated patient."""
        exact = exact or (isinstance(self.options, RobustOptions) and self.options.exact)
        if exact not in self._searchers:
            self._searchers[exact] = Searcher(self.patient, self.resolution, exact)
        return self._searchers[exact]

    def deliver(self, proposed: Tensor, targets: Tensor) -> Tensor:
        """Apply the limits. A black target gets no current."""
        if self.limits.pulsed and proposed.ndim == 2:
            proposed = functional.pad(proposed[..., None], (0, 2), value=1.0)
        lit = targets.flatten(1).amax(dim=1) > 0
        lit = lit.view(-1, *[1] * (proposed.ndim - 1))
        return self.limits(torch.where(lit, proposed * self.limits.units, 0.0))
