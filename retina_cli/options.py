"""What a user asks for, as typed objects, on its way from a command or a call to a task."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SkipValidation

from retina_cli.core.errors import UsageError, flag
from retina_cli.core.settings import Scalar, Seed, Settings
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.phosphenes.layout import Degrees


def _path(value: Any) -> Any:
    return Path(value) if isinstance(value, os.PathLike) else value


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list) or hasattr(value, "__array__") else value


def _area(field: tuple[float, ...]) -> tuple[float, ...]:
    if field[0] >= field[1] or field[2] >= field[3]:
        raise ValueError("Give XMIN XMAX YMIN YMAX in degrees, each min below its max.")
    return field


AnyPath = Annotated[Path, BeforeValidator(_path)]
Pictures = Annotated[str | Path | np.ndarray, BeforeValidator(_array)]


class Options(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    @classmethod
    def of(cls, **values: object) -> Self:
        """Checked options. One that is None keeps its default."""
        given = {name: value for name, value in values.items() if value is not None}
        return cls.parse(given, error=UsageError)

    def refuse_all_but(self, used: Collection[str], subject: str) -> None:
        """An option is used or refused, and never dropped in silence."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            changed = isinstance(value, np.ndarray) or value != field.default
            if changed and name not in used:
                raise UsageError(f"{flag(name)} does not apply to {subject}.")


class TrainingInputs(Options):
    """What a model learns from. None leaves the choice to the model's task."""

    data: Annotated[tuple[AnyPath, ...], BeforeValidator(_several)] = ()
    """A cell model takes several recordings, as sessions."""
    start_from: AnyPath | None = None
    patient: Patient | str | Path | None = None
    resolution: int | None = None
    targets: Pictures | None = None


class TrainingOptions(Options):
    """One run's worth of `retina train`."""

    model: str
    preset: str = "quick"
    seed: Seed = 0
    inputs: TrainingInputs
    changes: SkipValidation[Mapping[str, Scalar]]
    """The model's own options, which its `Options` class checks."""

    @classmethod
    def from_names(cls, *sources: Mapping[str, Any]) -> Self:
        """From options by their flat names, as flags, `--set` and sweep files give them."""
        flat: dict[str, Any] = {}
        for name, value in (item for source in sources for item in source.items()):
            if (name := "start_from" if name == "from" else name) in flat:
                raise UsageError(f"{flag(name)} is given twice. Give it once.")
            flat[name] = value
        own = {name: flat.pop(name, None) for name in ("model", "preset", "seed")}
        inputs = {name: flat.pop(name, None) for name in TrainingInputs.model_fields}
        return cls.of(**own, inputs=TrainingInputs.of(**inputs), changes=flat)


class ScoringOptions(Options):
    """For all that measures or draws finished runs."""

    targets: Pictures | None = None
    limit: int | None = Field(None, ge=1)
    refine: int = Field(0, ge=0, le=10**9)
    exact: bool = False
    optimum: bool = False
    baseline: bool = False
    patient: Patient | str | Path | None = None
    resolution: int | None = None
    field: Annotated[tuple[Degrees, Degrees, Degrees, Degrees], AfterValidator(_area)] | None = None
    noise: float = Field(0.1, ge=0, le=100)
    """The acuity observer's, with white = 1."""
    screen_deg: tuple[float, float] | None = None
    subject: str | None = None
    data: AnyPath | None = None
    session: int | str | None = None
    split: str = "test"
    per_cell: bool = False
    seed: Seed = 0
    device: str = "auto"
