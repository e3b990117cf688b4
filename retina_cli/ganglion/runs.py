"""A cell model's run: the schema of its manifest, its network and its recording."""

from dataclasses import replace
from pathlib import Path

from pydantic import ValidationInfo, field_validator

from retina_cli.core.errors import Damaged, RetinaError
from retina_cli.core.settings import Scalar
from retina_cli.core.storage.files import digest
from retina_cli.core.storage.manifests import Store
from retina_cli.core.storage.runs import RUN, Run, RunFacts, RunSettings, model_of
from retina_cli.core.training.devices import seeded
from retina_cli.ganglion.data.recordings import Recording, RecordingIdentity
from retina_cli.ganglion.migrations import run_from_format_1, weight_from_format_1
from retina_cli.ganglion.models import MODELS, model_class
from retina_cli.ganglion.models.base import CellModel


class CellSettings(RunSettings):
    data: RecordingIdentity
    split: str
    """A digest of which frames were for training, validation and testing."""

    @field_validator("options")
    @classmethod
    def _with_defaults(cls, options: dict[str, Scalar], info: ValidationInfo) -> dict[str, Scalar]:
        """An option that was added since the run was made gets its default."""
        return model_class(info.data.get("model", "")).Options(**options).model_dump()

    @property
    def validated_on(self) -> str:
        return digest([self.data.model_dump(), self.split])[:8]


class CellFacts(RunFacts):
    data_paths: tuple[str, str]
    """Where the recording was: in full, and from the working folder."""
    cells: list[str]
    units: str
    pixel_type: str | None = None
    """That of the movie as the lab had it. Format 1 did not store it."""
    synthetic: bool
    train_minutes: float


class CellRun(Run):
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

    @property
    def synthetic(self) -> bool:
        return self.facts.synthetic

    def weight_name(self, stored: str) -> str:
        return weight_from_format_1(stored) if self.store.format == 1 else stored

    def network(self) -> CellModel:
        """The model with its best weights, ready for use."""
        options = self.model_class.Options.parse(self.settings.options)
        with seeded(0):
            network = self.model_class(options, self.architecture)
        self.restore(network)
        return network.requires_grad_(False)

    def find_recording(self) -> Recording | None:
        """The one that it was trained on, if that is where it was or beside a moved `runs`."""
        absolute, relative = map(Path, self.facts.data_paths)
        for place in (relative, self.path.resolve().parent.parent / relative, absolute):
            if (store := Store.peek(place)) and store.content == self.settings.data.content:
                recording = Recording(place)
                if recording.identity == self.settings.data:
                    return recording
        return None
