"""Where an implant lies on the retina, and which part of the visual field is simulated."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_validator

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.settings import Settings
from retina_cli.core.storage.cache import Arrays, cached, code_version
from retina_cli.prosthesis.patient.implant import Implant, Microns
from retina_cli.prosthesis.phosphenes.layout import Degrees, Layout

MICRONS_PER_DEGREE = 280
# The keys that say where the implant lies, in the order that `on_retina` takes them.
POSE = ("x_um", "y_um", "rotation_deg")


class Placement(Settings):
    eye: Literal["right", "left"]
    x_um: Microns
    y_um: Microns
    rotation_deg: float
    field_deg: tuple[Degrees, Degrees, Degrees, Degrees] | None
    """xmin, xmax, ymin and ymax. By default it is the square that the array covers."""

    @field_validator("eye", mode="before")
    @classmethod
    def _any_case(cls, eye: Any) -> Any:
        return eye.lower() if isinstance(eye, str) else eye

    @model_validator(mode="after")
    def _field_has_an_area(self) -> Self:
        if (field := self.field_deg) and (field[0] >= field[1] or field[2] >= field[3]):
            raise ValueError("field_deg is [xmin, xmax, ymin, ymax], each min below its max.")
        return self


@dataclass(frozen=True, kw_only=True)
class PlacedImplant(Layout):
    areas: np.ndarray
    """Each electrode's, in square microns, or NaN if it is not known."""
    offsets: np.ndarray
    """Each electrode's x + iy in microns from the implant's centre, before it is turned."""

    @cached_property
    def precedence(self) -> np.ndarray:
        """Each electrode's rank where several tie. The first so many lie evenly over the array,
        since each in turn is the one that those before it crowd least."""
        ranks, crowding = np.full(len(self), len(self)), np.where(self.alive, 0, np.inf)
        x, y = self.offsets.real.copy(), self.offsets.imag.copy()
        for rank in range(self.alive.sum()):
            ranks[chosen := crowding.argmin()] = rank
            crowding += 1 / np.square((x - x[chosen]) ** 2 + (y - y[chosen]) ** 2 + 1)
            crowding[chosen] = np.inf
        return ranks


def on_retina(offsets: Any, x_um: Any, y_um: Any, rotation_deg: Any) -> Any:
    """Where electrodes lie, as x + iy, once the array is turned and moved. In numpy or torch."""
    return offsets * math.e ** (1j * math.pi / 180 * rotation_deg) + (x_um + 1j * y_um)


def place(implant: Implant, placement: Placement, rho_um: float) -> PlacedImplant:
    """The layout is cached, so that most commands need not import pulse2percept."""
    code = code_version(("prosthesis/patient",), ("pulse2percept",))
    key = [implant.model_dump(mode="json"), placement.model_dump(mode="json"), rho_um, code]
    arrays = cached("layouts", key, lambda: _lay_out(implant, placement, rho_um))
    return PlacedImplant(placement.eye, **arrays)


def _lay_out(implant: Implant, placement: Placement, rho_um: float) -> Arrays:
    from pulse2percept.topography.retina import Watson2014Map

    names, offsets, areas = map(np.array, zip(*implant.electrodes(placement.eye), strict=True))
    driven = ~np.isin(names, implant.product.returns if implant.product else ())
    placed = on_retina(offsets, placement.x_um, placement.y_um, placement.rotation_deg)
    degrees = np.column_stack(Watson2014Map().ret_to_dva(placed.real, placed.imag))
    field = np.array(placement.field_deg or _covering_square(degrees[driven], rho_um))
    if not np.abs(field).max() <= 90:
        raise RetinaError("The implant reaches past 90 degrees. Check pitch_um, x_um and y_um.")
    if not ((degrees >= field[::2] - 1e-6) & (degrees <= field[1::2] + 1e-6)).all(axis=1).any():
        x, y = degrees.mean(axis=0)
        raise RetinaError(
            f"The implant, at ({x:.1f}, {y:.1f}) degrees, lies outside field_deg "
            f"{field.tolist()}. Move one of them, or leave field_deg out."
        )
    return {
        "names": names,
        "microns": np.column_stack([placed.real, placed.imag]),
        "degrees": degrees,
        "field": field,
        "alive": _alive(names.tolist(), (*implant.dead, *names[~driven])),
        "areas": areas,
        "offsets": offsets,
    }


def _covering_square(degrees: np.ndarray, rho_um: float) -> list[float]:
    low, high = degrees.min(axis=0), degrees.max(axis=0)
    # A lone electrode covers nothing, so it gets room for its phosphene.
    half = (high - low).max() / 2 or 3 * rho_um / MICRONS_PER_DEGREE
    x, y = (low + high) / 2
    return [x - half, x + half, y - half, y + half]


def _alive(names: list[str], dead: tuple[str, ...]) -> np.ndarray:
    lowered = [name.lower() for name in names]
    for name in dead:
        if name.lower() not in lowered:
            raise RetinaError("dead: " + unknown("electrode", name, names))
    alive = ~np.isin(lowered, [name.lower() for name in dead])
    if not alive.any():
        raise RetinaError("Every electrode is listed as dead.")
    return alive
