"""A cell model's run: the schema of its manifest, its network and its sessions."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import ValidationInfo, field_validator
from torch import Tensor

from retina_cli.core.errors import Damaged, RetinaError, UsageError, listing, reading
from retina_cli.core.settings import Scalar, Settings
from retina_cli.core.storage.files import digest
from retina_cli.core.storage.manifests import Store
from retina_cli.core.storage.runs import RUN, Run, RunFacts, RunSettings, model_of
from retina_cli.core.training.devices import seeded
from retina_cli.ganglion.data.recordings import Recording, RecordingIdentity
from retina_cli.ganglion.data.sampling import alike
from retina_cli.ganglion.migrations import run_from_format_1, weights_from_format_1
from retina_cli.ganglion.models import MODELS, model_class
from retina_cli.ganglion.models.base import CellModel
from retina_cli.ganglion.models.readout import Session


class CellSettings(RunSettings):
    data: list[RecordingIdentity]
    split: list[str]
    """For each session, a digest of which frames were for training, validation and testing."""

    @field_validator("options")
    @classmethod
    def _with_defaults(cls, options: dict[str, Scalar], info: ValidationInfo) -> dict[str, Scalar]:
        """An option that was added since the run was made gets its default."""
        return model_class(info.data.get("model", "")).Options(**options).model_dump()

    @property
    def validated_on(self) -> str:
        return digest([*(each.model_dump() for each in self.data), *self.split])[:8]


class SessionFacts(Settings):
    name: str
    paths: tuple[str, str]
    """Where the recording was: in full, and from the working folder."""
    cells: list[str]
    pixel_type: str | None = None
    """That of the movie as the lab had it. Format 1 did not store it."""
    synthetic: bool
    train_minutes: float


class CellFacts(RunFacts):
    sessions: list[SessionFacts]


@dataclass(frozen=True)
class TrainedSession:
    """All that a run's manifest says of one of its sessions."""

    number: int
    identity: RecordingIdentity
    split: str
    facts: SessionFacts
    shape: Session

    def resembles(self, recording: Recording) -> bool:
        return (
            self.facts.cells == recording.cells
            and self.shape.frame_shape == recording.frames.shape[1:]
            and self.identity.units == recording.units
            and alike(self.shape.frame_rate, recording.bin_rate)
        )


class CellRun(Run):
    """`sessions` are those in view: `all_sessions`, unless `select` or `each_session` chose one."""

    kind = replace(RUN, migrations={1: run_from_format_1})
    settings: CellSettings
    facts: CellFacts

    def __init__(self, store: Store) -> None:
        if (model := model_of(store)) not in MODELS:
            raise RetinaError(f"{store.path} is a {model} run, which models no ganglion cells.")
        super().__init__(store)
        self.settings = self.store.settings_as(CellSettings)
        self.facts = self.store.facts_as(CellFacts)
        self.model_class = model_class(model)
        self.architecture = self.model_class.Architecture.parse(
            self.facts.architecture, f"{store.manifest_path} is damaged", Damaged
        )
        parts = (self.settings.data, self.settings.split, self.facts.sessions)
        with reading(store.manifest_path, "a run's manifest"):
            rows = list(zip(*parts, self.architecture.sessions, strict=True))
        self.all_sessions = [TrainedSession(number, *row) for number, row in enumerate(rows)]
        self.sessions = self.all_sessions

    @property
    def synthetic(self) -> bool:
        return any(session.facts.synthetic for session in self.all_sessions)

    def select(self, session: str | int | None = None, data: Path | None = None) -> Self:
        """This run with one session in view: the one of that name or number, or else the one that
        the recording at `data` is of. With neither, all stay in view."""
        if session is not None:
            return self._showing(self._named(session))
        if data is not None and len(self.sessions) > 1:
            return self._showing(self._matching(Recording(data)))
        return self

    def each_session(self) -> list[Self]:
        return [self._showing(session) for session in self.sessions]

    def only_session(self) -> TrainedSession:
        if len(self.sessions) > 1:
            raise UsageError(
                f"{self.path} has {len(self.sessions)} sessions. Choose one with --session: "
                f"{_choices(self.sessions)}."
            )
        return self.sessions[0]

    def _showing(self, session: TrainedSession) -> Self:
        view = copy.copy(self)
        view.sessions = [session]
        return view

    def _named(self, wanted: str | int) -> TrainedSession:
        names = {str(session.number): session for session in self.all_sessions}
        for session in self.all_sessions if isinstance(wanted, str) else ():
            name = session.facts.name
            names |= dict.fromkeys((name, name.removesuffix(" (synthetic)")), session)
        if str(wanted) not in names:
            raise UsageError(
                f"{self.path} has no session {wanted!r}. It has {_choices(self.all_sessions)}."
            )
        return names[str(wanted)]

    def _matching(self, recording: Recording) -> TrainedSession:
        found = [each for each in self.sessions if each.identity.content == recording.store.content]
        found = found or [each for each in self.sessions if each.resembles(recording)]
        if not found:
            raise RetinaError(
                f"No session of {self.path} has the cells, frames, units and rate of "
                f"{recording.path}. It has {_choices(self.sessions)}."
            )
        if len(found) > 1:
            raise RetinaError(
                f"{recording.path} could be of several sessions of {self.path}. Choose one with "
                f"--session: {_choices(found)}."
            )
        return found[0]

    def migrated_weights(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights_from_format_1(stored) if self.store.format == 1 else stored

    def network(self) -> CellModel:
        """The model of all sessions with its best weights, ready for use."""
        options = self.model_class.Options.parse(self.settings.options)
        with seeded(0):
            network = self.model_class(options, self.architecture)
        self.restore(network)
        return network.requires_grad_(False)

    def find_recording(self, session: TrainedSession) -> Recording | None:
        """The one that it was trained on, if that is where it was or beside a moved `runs`."""
        absolute, relative = map(Path, session.facts.paths)
        for place in (relative, self.path.resolve().parent.parent / relative, absolute):
            if (store := Store.peek(place)) and store.content == session.identity.content:
                recording = Recording(place)
                if recording.identity == session.identity:
                    return recording
        return None


def _choices(sessions: list[TrainedSession]) -> str:
    return listing(f"{session.number} ({session.facts.name})" for session in sessions)
