"""An implant: its electrodes, about its own centre."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.settings import Settings

MAX_ELECTRODES = 4096
NAMES = ("grid", "ArgusI", "ArgusII", "IMIE")
# Wu et al. (2024) give the 9x9 grid. The pitch is ours.
PAPER_GRID = {"rows": 9, "cols": 9, "pitch_um": 500.0}
SHEETS = (".csv", ".tsv")

Microns = Annotated[float, Field(ge=-20_000, le=20_000)]


class Implant(Settings):
    """The patient file's keys `implant` and `dead` and, for a grid, its size."""

    array: str | tuple[tuple[str, Microns, Microns], ...] = Field(alias="implant")
    """One of `NAMES`, or (name, x, y) for each electrode."""
    rows: int | None = Field(None, ge=1)
    cols: int | None = Field(None, ge=1)
    pitch_um: float | None = Field(None, gt=0, le=20_000)
    dead: tuple[str, ...]

    @model_validator(mode="before")
    @classmethod
    def _size_only_for_a_grid(cls, keys: dict[str, Any]) -> dict[str, Any]:
        keys = {key: value for key, value in keys.items() if value is not None}
        if isinstance(name := keys.get("implant"), str) and _plain(name) == "grid":
            return PAPER_GRID | keys
        if stray := PAPER_GRID.keys() & keys.keys():
            raise ValueError(f'{min(stray)} is for implant = "grid" only.')
        return keys

    @field_validator("array", mode="before")
    @classmethod
    def _named_or_listed(cls, array: Any) -> Any:
        if isinstance(array, np.ndarray) and array.ndim == 2 and array.shape[1] == 2:
            return list(zip(_numbered(len(array)), *array.T.tolist(), strict=True))
        if isinstance(array, Path) or (isinstance(array, str) and array.lower().endswith(SHEETS)):
            return read_electrodes(Path(array))
        if isinstance(array, list | tuple) and array:
            return array
        for name in NAMES:
            if _plain(name) == _plain(str(array)):
                return name
        raise ValueError(unknown("implant", f"{array!s:.40}", [*NAMES, "FILE.csv"]))

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        listed = () if isinstance(self.array, str) else self.array
        if (count := len(listed) or (self.rows or 1) * (self.cols or 1)) > MAX_ELECTRODES:
            raise ValueError(f"{count:,} electrodes are past the limit of {MAX_ELECTRODES:,}.")
        for name, uses in Counter(name.lower() for name, _, _ in listed).items():
            if uses > 1:
                raise ValueError(f"implant lists electrode {name!r} twice. Give each its own name.")
        return self

    @property
    def name(self) -> str:
        return self.array if isinstance(self.array, str) else "custom"

    def electrodes(self, eye: str) -> dict[str, complex]:
        """Each electrode's x + iy in microns, in the order of a stimulus. Named arrays come from
        pulse2percept, which takes a second to import."""
        if not isinstance(self.array, str):
            return {name: complex(x, y) for name, x, y in self.array}
        from pulse2percept import implants

        if self.array == "grid":
            grid = implants.ElectrodeGrid((self.rows, self.cols), self.pitch_um)
            implant = implants.retina.RetinalImplant(grid, eye=eye)
        else:
            implant = getattr(implants.retina, self.array)(eye=eye)
        electrodes = zip(implant.electrode_names, implant.electrode_objects, strict=True)
        return {str(name): complex(electrode.x, electrode.y) for name, electrode in electrodes}


def _plain(name: str) -> str:
    return name.lower().replace(" ", "")


def _numbered(count: int) -> list[str]:
    return [f"E{number + 1}" for number in range(count)]


def read_electrodes(path: Path) -> list[tuple[str, float, float]]:
    """A CSV file with `x_um` and `y_um` about the implant's centre, and perhaps `name`."""
    from retina_cli.core.reading.spreadsheets import read_sheet

    sheet = read_sheet(
        path,
        required={"x_um": ("x_um", "x"), "y_um": ("y_um", "y")},
        optional={"name": ("name", "electrode", "label", "id")},
    )
    x, y = sheet.numbers("x_um").tolist(), sheet.numbers("y_um").tolist()
    names = sheet.texts("name") if "name" in sheet else _numbered(len(x))
    for name in names:
        if name.lower() in ("total", "sum", "mean", "average"):
            raise RetinaError(f"{path} has a row {name!r}, which is no electrode. Remove it.")
    if len(x) > 1 and max(max(x) - min(x), max(y) - min(y)) < 20:
        raise RetinaError(f"{path} spans under 20 microns. Give positions in microns, not mm.")
    return list(zip(names, x, y, strict=True))
