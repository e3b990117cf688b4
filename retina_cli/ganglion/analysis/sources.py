"""`retina fields`: the cells of a recording, or of one session of a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from retina_cli.core.errors import UsageError
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.manifests import Store
from retina_cli.core.storage.outputs import stamp_for
from retina_cli.ganglion.analysis.cell_types import cell_types
from retina_cli.ganglion.analysis.fields import Fields
from retina_cli.ganglion.analysis.measuring import recording_fields
from retina_cli.ganglion.analysis.saving import field_arrays
from retina_cli.ganglion.data.recordings import RECORDING, Recording

if TYPE_CHECKING:
    from retina_cli.ganglion.inference.trained import TrainedModel


@dataclass
class FieldSource:
    """A recording, and the model to read it by, if any. Without one, torch is never imported."""

    recording: Recording
    model: "TrainedModel | None" = None

    @classmethod
    def open(
        cls, path: Path, data: Path | None, session: str | None, device: str, only_one: bool
    ) -> list[Self]:
        """One for each session that is meant. If `only_one`, several are refused."""
        if (store := Store.peek(path)) and store.kind == RECORDING.name:
            if data or session is not None:
                raise UsageError(f"{path} is a recording. --data and --session are for a run.")
            return [cls(Recording(path))]
        from retina_cli.ganglion.inference.trained import TrainedModel
        from retina_cli.ganglion.runs import CellRun

        run = CellRun.load(path).select(session, data)
        models = (
            TrainedModel(each, device) for each in ([run] if only_one else run.each_session())
        )
        return [cls(model.recording(data), model) for model in models]

    @cached_property
    def fields(self) -> Fields:
        if self.model is None:
            return recording_fields(self.recording)
        from retina_cli.ganglion.analysis.of_models import model_fields

        return model_fields(self.model, self.recording)

    @cached_property
    def types(self) -> list[str | None]:
        return cell_types(self.fields)

    def stamp(self, *settings: object) -> str:
        run = self.model and (self.model.run.store.content, self.model.session.number)
        recording = self.recording.identity, self.recording.split_identity
        return stamp_for("fields", run, *recording, *settings)

    def records(self, with_types: bool = False) -> Iterator[Record]:
        name = self.recording.name
        for index, record in enumerate(map(self.fields.describe, self.fields.cells)):
            if with_types:
                record = {"cell": None, "polarity": None, "type": self.types[index]} | record
            yield self.model.run.record(name, record) if self.model else {"data": name} | record

    def arrays(self, with_types: bool = False) -> dict[str, np.ndarray]:
        arrays = field_arrays(self.fields, self.recording)
        if with_types:
            arrays["type"] = np.array([name or "" for name in self.types])
        if self.model:
            from retina_cli.ganglion.analysis.of_models import most_exciting

            arrays["most_exciting"] = most_exciting(self.model, self.recording, self.fields)
        return arrays
