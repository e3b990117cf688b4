"""A patient: an implant, its place on the retina, the Axon Map constants and device limits."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.settings import Settings, read_toml
from retina_cli.core.storage.cache import digest

MAX_ELECTRODES = 4096
IMPLANTS = ("grid", "ArgusI", "ArgusII", "IMIE")
LIMITS = {"amplitude", "max_total", "max_active", "levels"}
Degrees = Annotated[float, Field(ge=-90, le=90)]
Microns = Annotated[float, Field(ge=-20_000, le=20_000)]
# Forgives the rounding in 0.3 / 0.1 and the like.
WHOLE = 1 + 1e-12


class Patient(Settings):
    """The keys of a patient file. `implant` is a name, or (name, x, y) for each electrode."""

    implant: str | tuple[tuple[str, Microns, Microns], ...] = "grid"
    rows: int = Field(9, ge=1)
    cols: int = Field(9, ge=1)
    pitch_um: float = Field(500.0, gt=0)
    eye: Literal["right", "left"] = "right"
    x_um: Microns = 0.0
    y_um: Microns = 0.0
    rotation_deg: float = 0.0
    rho_um: float = Field(400.0, gt=0)
    lambda_um: float = Field(1550.0, ge=10)
    optic_disc_deg: tuple[Degrees, Degrees] = (15.5, 1.5)
    field_deg: tuple[Degrees, Degrees, Degrees, Degrees] | None = None
    meridian_blend_deg: float = Field(0.0, ge=0, le=90)
    dead: tuple[str, ...] = ()
    amplitude: tuple[float, float] = (-3.0, 3.0)
    max_total: float | None = Field(None, gt=0)
    max_active: int | None = Field(None, ge=1)
    levels: int | None = Field(None, ge=2, le=65_536)

    @classmethod
    def load(cls, source: "str | Path | Patient" = "paper") -> "Patient":
        """The built-in `paper` patient, or a TOML file."""
        if isinstance(source, Patient):
            return source
        if source == "paper":
            return cls(field_deg=(-7.0, 7.0, -7.0, 7.0))
        path = Path(source)
        if not path.is_file():
            raise RetinaError(f"No patient file {path}. Give a TOML file, or 'paper'.")
        values = read_toml(path)
        implant = values.get("implant")
        if isinstance(implant, str) and implant.lower().endswith((".csv", ".tsv")):
            values["implant"] = read_electrodes(path.parent / implant)
        patient = cls.parse(values, path)
        if patient.implant != "grid" and (stray := {"rows", "cols", "pitch_um"} & set(values)):
            raise RetinaError(f'{path}: {min(stray)} is for implant = "grid" only.')
        return patient

    @field_validator("eye", mode="before")
    @classmethod
    def _any_case(cls, eye: Any) -> Any:
        return eye.lower() if isinstance(eye, str) else eye

    @field_validator("implant")
    @classmethod
    def _known_implant(cls, implant: Any) -> Any:
        if not isinstance(implant, str):
            return implant
        for name in IMPLANTS:
            if name.lower() == implant.lower().replace(" ", ""):
                return name
        raise ValueError(unknown("implant", implant, [*IMPLANTS, "FILE.csv"]))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = self.rows * self.cols if isinstance(self.implant, str) else len(self.implant)
        if count > MAX_ELECTRODES:
            raise ValueError(f"{count:,} electrodes are past the limit of {MAX_ELECTRODES:,}.")
        if (field := self.field_deg) and (field[0] >= field[1] or field[2] >= field[3]):
            raise ValueError("field_deg is [xmin, xmax, ymin, ymax], each min below its max.")
        if self.optic_disc_deg[0] == 0:
            raise ValueError("optic_disc_deg cannot have x = 0. It is usually near [15.5, 1.5].")
        low, high = self.amplitude
        if not low <= 0 <= high or low == high:
            raise ValueError("amplitude is [lowest, highest], and must include 0, which is off.")
        if self.step and self.step > max(-low, high) * WHOLE:
            raise ValueError(f"levels = {self.levels} leaves only 0 within amplitude. Raise it.")
        if self.step and self.max_total and self.step > self.max_total * WHOLE:
            raise ValueError(
                f"max_total = {self.max_total:g} is below one of the levels' steps of "
                f"{self.step:g}, so no electrode could be on."
            )
        return self

    @property
    def step(self) -> float | None:
        """The amplitude between neighbouring levels."""
        return (self.amplitude[1] - self.amplitude[0]) / (self.levels - 1) if self.levels else None

    @property
    def label(self) -> str:
        """A short name for records, which differs between any two patients."""
        if self == Patient.load("paper"):
            return "paper"
        implant = self.implant if isinstance(self.implant, str) else "custom"
        return f"{implant}-{digest(self.model_dump(mode='json'))[:6]}"

    def whole_steps(self, amount: float) -> int:
        return math.floor(amount / (self.step or math.inf) * WHOLE)

    def anatomy(self) -> dict[str, Any]:
        """The keys that decide what a stimulus looks like."""
        return self.model_dump(mode="json", exclude=LIMITS)


def read_electrodes(path: Path) -> list[tuple[str, float, float]]:
    """A CSV file with `x_um` and `y_um` about the implant's centre, and perhaps `name`."""
    from retina_cli.core.reading.spreadsheets import read_sheet

    sheet = read_sheet(
        path,
        required={"x_um": ("x_um", "x"), "y_um": ("y_um", "y")},
        optional={"name": ("name", "electrode", "label", "id")},
    )
    x, y = sheet.numbers("x_um").tolist(), sheet.numbers("y_um").tolist()
    names = sheet.texts("name") if "name" in sheet else [f"E{n + 1}" for n in range(len(x))]
    seen = set()
    for name in names:
        if name.lower() in ("total", "sum", "mean", "average"):
            raise RetinaError(f"{path} has a row {name!r}, which is no electrode. Remove it.")
        if name.lower() in seen:
            raise RetinaError(f"{path} lists electrode {name!r} twice. Give each its own name.")
        seen.add(name.lower())
    if len(x) > 1 and max(max(x) - min(x), max(y) - min(y)) < 20:
        raise RetinaError(f"{path} spans under 20 microns. Give positions in microns, not mm.")
    return list(zip(names, x, y, strict=True))
