"""An implant: its electrodes, about its own centre."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.settings import Settings
from retina_cli.prosthesis.patient.catalogue import CATALOGUE, Product, usual_name

MAX_ELECTRODES = 10_000
# Wu et al. (2024) give the 9x9 grid. The pitch is ours.
PAPER_GRID = {"rows": 9, "cols": 9, "pitch_um": 500.0}
# A grid's discs are this share of its pitch across, as those of the Argus II are.
DIAMETER_PER_PITCH = 0.4
SHEETS = (".csv", ".tsv")
NAME_HEADINGS = ("name", "electrode", "label", "id")

Microns = Annotated[float, Field(ge=-20_000, le=20_000)]
Length = Annotated[float, Field(gt=0, le=20_000)]


class Electrode(NamedTuple):
    name: str
    place: complex
    """x + iy in microns."""
    area_um2: float
    """NaN if it is not known."""


class Implant(Settings):
    """The patient file's keys `implant` and `dead` and, unless it is a product, its sizes."""

    array: str | tuple[tuple[str, Microns, Microns], ...] = Field(alias="implant")
    """A name, or (name, x, y) for each electrode."""
    rows: int | None = Field(None, ge=1)
    cols: int | None = Field(None, ge=1)
    pitch_um: Length | None = None
    diameter_um: Length | tuple[Length, ...] | None = None
    """Of every disc, or of each in turn."""
    dead: tuple[str, ...]

    @model_validator(mode="before")
    @classmethod
    def _sizes_that_suit_the_array(cls, keys: dict[str, Any]) -> dict[str, Any]:
        keys = {key: value for key, value in keys.items() if value is not None}
        if is_sheet(array := keys.get("implant", "")):
            listed = read_electrodes(Path(array))
            if "diameter_um" in keys.keys() & listed.keys():
                raise ValueError(f"diameter_um is given here and in {array}. Give it once.")
            keys |= listed
        if isinstance(array, str) and usual_name(array) == "grid":
            return PAPER_GRID | keys
        if stray := PAPER_GRID.keys() & keys.keys():
            raise ValueError(f'{min(stray)} is for implant = "grid" only.')
        return keys

    @field_validator("array", mode="before")
    @classmethod
    def _named_or_listed(cls, array: Any) -> Any:
        if isinstance(array, np.ndarray) and array.ndim == 2 and array.shape[1] == 2:
            return list(zip(_numbered(len(array)), *array.T.tolist(), strict=True))
        if isinstance(array, list | tuple) and array:
            return array
        if name := usual_name(str(array)):
            return name
        raise ValueError(unknown("implant", f"{array!s:.40}", ["grid", *CATALOGUE, "FILE.csv"]))

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        listed = () if isinstance(self.array, str) else self.array
        if (count := len(listed) or (self.rows or 1) * (self.cols or 1)) > MAX_ELECTRODES:
            raise ValueError(f"{count:,} electrodes are past the limit of {MAX_ELECTRODES:,}.")
        for name, uses in Counter(name.lower() for name, _, _ in listed).items():
            if uses > 1:
                raise ValueError(f"implant lists electrode {name!r} twice. Give each its own name.")
        if self.diameter_um is None:
            return self
        if self.product:
            raise ValueError(f"{self.name} has electrodes of its own size. Leave diameter_um out.")
        if isinstance(self.diameter_um, tuple) and len(self.diameter_um) != count:
            raise ValueError(f"diameter_um is one number, or one for each of {count} electrodes.")
        if self.pitch_um and count > 1 and np.max(self.diameter_um) > self.pitch_um:
            raise ValueError("diameter_um is more than pitch_um, so the electrodes would overlap.")
        return self

    @property
    def name(self) -> str:
        return self.array if isinstance(self.array, str) else "custom"

    @property
    def product(self) -> Product | None:
        return CATALOGUE.get(self.name)

    def electrodes(self, eye: str) -> list[Electrode]:
        """In the order of a stimulus. Named arrays come from pulse2percept, which takes a second
        to import."""
        if not isinstance(self.array, str):
            return self._discs({name: complex(x, y) for name, x, y in self.array}, math.nan)
        from pulse2percept import implants

        if product := self.product:
            size = {"pixel_size": product.pixel_um} if product.pixel_um else {}
            implant = getattr(implants.retina, product.maker)(eye=eye, **size)
        else:
            grid = implants.ElectrodeGrid((self.rows, self.cols), self.pitch_um)
            implant = implants.retina.RetinalImplant(grid, eye=eye)
        made = dict(zip(map(str, implant.electrode_names), implant.electrode_objects, strict=True))
        places = {name: complex(each.x, each.y) for name, each in made.items()}
        if self.pitch_um:
            return self._discs(places, DIAMETER_PER_PITCH * self.pitch_um)
        return [Electrode(name, places[name], _area(each)) for name, each in made.items()]

    def _discs(self, places: dict[str, complex], usual_diameter: float) -> list[Electrode]:
        diameters = np.broadcast_to(self.diameter_um or usual_diameter, len(places))
        areas = (math.pi / 4 * diameters**2).tolist()
        return [Electrode(*each, area) for each, area in zip(places.items(), areas, strict=True)]


def _area(electrode: Any) -> float:
    """A photovoltaic pixel's radius is that of its active electrode."""
    if hasattr(electrode, "radius"):
        return math.pi * electrode.radius**2
    return electrode.side_length**2


def _numbered(count: int) -> list[str]:
    return [f"E{number + 1}" for number in range(count)]


def is_sheet(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and value.lower().endswith(SHEETS))


def read_electrodes(path: Path) -> dict[str, Any]:
    """The keys in a CSV file with `x_um` and `y_um` about the implant's centre, and perhaps `name`
    and `diameter_um`."""
    from retina_cli.core.reading.spreadsheets import read_sheet

    sheet = read_sheet(
        path,
        required={"x_um": ("x_um", "x"), "y_um": ("y_um", "y")},
        optional={"name": NAME_HEADINGS, "diameter_um": ("diameter_um", "diameter")},
    )
    x, y = sheet.numbers("x_um").tolist(), sheet.numbers("y_um").tolist()
    names = sheet.texts("name") if "name" in sheet else _numbered(len(x))
    for name in names:
        if name.lower() in ("total", "sum", "mean", "average"):
            raise RetinaError(f"{path} has a row {name!r}, which is no electrode. Remove it.")
    if len(x) > 1 and max(max(x) - min(x), max(y) - min(y)) < 20:
        raise RetinaError(f"{path} spans under 20 microns. Give positions in microns, not mm.")
    sizes = {"diameter_um": sheet.numbers("diameter_um").tolist()} if "diameter_um" in sheet else {}
    return {"implant": list(zip(names, x, y, strict=True)), **sizes}
