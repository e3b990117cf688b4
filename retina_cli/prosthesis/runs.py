"""An encoder's run: the schema of its manifest, and its network."""

from dataclasses import replace

from pydantic import ValidationInfo, field_validator
from torch import Tensor

from retina_cli.core.errors import Damaged, RetinaError
from retina_cli.core.settings import Scalar
from retina_cli.core.storage.files import digest
from retina_cli.core.storage.manifests import Store
from retina_cli.core.storage.runs import RUN, Run, RunFacts, RunSettings, model_of
from retina_cli.core.training.devices import seeded
from retina_cli.prosthesis.encoders import MODELS, encoder_class
from retina_cli.prosthesis.encoders.base import Encoder, EncoderArchitecture
from retina_cli.prosthesis.migrations import run_from_format_1, weights_from_format_1
from retina_cli.prosthesis.patient.description import Patient, PatientKeys


class EncoderSettings(RunSettings):
    patient: PatientKeys
    resolution: int
    data: str | None
    """The content of the pairs, if it learns from pairs."""
    targets: str
    """The content of the pictures that it learns from, or else is validated on."""

    @field_validator("options")
    @classmethod
    def _with_defaults(cls, options: dict[str, Scalar], info: ValidationInfo) -> dict[str, Scalar]:
        """An option that was added since the run was made gets its default."""
        return encoder_class(info.data.get("model", "")).Options(**options).model_dump()

    @property
    def validated_on(self) -> str:
        return digest([Patient(**self.patient).label, self.resolution, self.targets])[:8]


class EncoderFacts(RunFacts):
    pairs: int | None
    electrodes: list[str]
    patient_file: str | None = None


class EncoderRun(Run):
    kind = replace(RUN, migrations={1: run_from_format_1})
    settings: EncoderSettings
    facts: EncoderFacts

    def __init__(self, store: Store) -> None:
        if model_of(store) not in MODELS:
            raise RetinaError(f"{store.path} is a {model_of(store)} run, which is no encoder.")
        super().__init__(store)
        self.settings = self.store.settings_as(EncoderSettings)
        self.facts = self.store.facts_as(EncoderFacts)
        self.patient, self.resolution = Patient(**self.settings.patient), self.settings.resolution
        self.patient.file = self.facts.patient_file
        self.encoder_class = encoder_class(self.model)

    def migrated_weights(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights_from_format_1(stored) if self.store.format == 1 else stored

    @property
    def architecture(self) -> EncoderArchitecture:
        source = f"{self.store.manifest_path} is damaged"
        return self.encoder_class.Architecture.parse(self.facts.architecture, source, Damaged)

    def network(self) -> Encoder:
        """The encoder with its best weights, ready for use."""
        if self.patient.layout.names.tolist() != self.facts.electrodes:
            raise RetinaError(f"{self.path} drives other electrodes than its implant now has.")
        options = self.encoder_class.Options.parse(self.settings.options)
        with seeded(0):
            network = self.encoder_class(self.patient, self.resolution, options, self.architecture)
        self.restore(network)
        return network.requires_grad_(False)
