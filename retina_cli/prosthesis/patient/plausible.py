"""The patients that a patient file leaves possible, and the light outside their field."""

import math
from dataclasses import replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from retina_cli.prosthesis.patient.doubt import END_OF_INTERVAL, USUAL_FACTORS
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE, POSE, on_retina
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.phosphenes.base import PhospheneModel

# For each key, the quantile that each plausible patient takes. The rows hardly correlate, and each
# pair in a row lies on both sides of the stated value.
QUANTILES: dict[str, Any] = {
    "rho_um": (4, 3, 1, 6, 0, 7, 2, 5),
    "x_um": (5, 1, 4, 0, 2, 6, 7, 3),
    "y_um": (6, 1, 7, 2, 3, 4, 0, 5),
    "lambda_um": (7, 1, 2, 6, 5, 3, 4, 0),
    "rotation_deg": (5, 1, 0, 4, 6, 2, 3, 7),
    "optic_disc_deg": ((3, 2), (0, 6), (7, 5), (5, 1), (4, 0), (1, 3), (2, 7), (6, 4)),
}
COUNT = 8
# Stray light is sought this many rho and lambda beyond the field, with pixels of so many rho.
STRAY_RHO, STRAY_LAMBDA, STRAY_PIXEL = 2.0, 1.5, 1.5
FARTHEST_DEG, MOST_STRAY_PIXELS_A_SIDE = 90, 256


class PlausiblePatients:
    """Phosphene models that stand for a patient who is not known exactly.

    `models` see the simulator's field, each with its own rho, lambda and placement. `surround`
    sees what lies outside that field, and `outside` weighs its pixels by their area, in pixels of
    the field.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.patient = simulator, simulator.patient

    @cached_property
    def models(self) -> list[PhospheneModel]:
        if not any(np.diff(ends).any() for ends in self.patient.intervals.values()):
            return [self.simulator.model]
        return [self._model(self._keys(number)) for number in range(COUNT)]

    def _keys(self, number: int) -> dict[str, Any]:
        keys, stated = {}, self.patient.as_keys()
        for key, interval in self.patient.intervals.items():
            z = np.vectorize(NormalDist().inv_cdf)(np.add(QUANTILES[key][number], 0.5) / COUNT)
            (low, high), value = np.transpose(interval), np.array(stated[key])
            end, share = np.where(z > 0, high, low), abs(z) / END_OF_INTERVAL
            if key in USUAL_FACTORS:
                drawn = value * (end / value) ** share
            else:
                drawn = value + share * (end - value)
            keys[key] = tuple(drawn.tolist()) if drawn.ndim else float(drawn)
        return keys

    def _model(self, keys: dict[str, Any]) -> PhospheneModel:
        patient = self.patient
        places = on_retina(patient.layout.offsets, *map(keys.pop, POSE))
        microns = np.column_stack([places.real, places.imag])
        layout, constants = replace(patient.layout, microns=microns), patient.constants
        return patient.model_class(
            layout, constants.model_copy(update=keys), self.simulator.resolution
        )

    @cached_property
    def surround(self) -> PhospheneModel:
        layout, constants = self.patient.layout, self.patient.constants
        rho, streak = constants.rho_um, getattr(constants, "lambda_um", 0.0)
        reach = (STRAY_RHO * rho + STRAY_LAMBDA * streak) / MICRONS_PER_DEGREE
        degrees = layout.degrees[layout.alive]
        low, high = degrees.min(axis=0) - reach, degrees.max(axis=0) + reach
        field = np.column_stack([low, high]).ravel().clip(-FARTHEST_DEG, FARTHEST_DEG)
        wide, pixel = replace(layout, field=field), layout.pixel_size_deg(self.simulator.resolution)
        spacing = max(STRAY_PIXEL * rho / MICRONS_PER_DEGREE, pixel.min())
        side = min(math.ceil(wide.sides_deg.max() / spacing) + 1, MOST_STRAY_PIXELS_A_SIDE)
        if hasattr(constants, "meridian_blend_deg"):  # It moves light, and adds none.
            constants = constants.model_copy(update={"meridian_blend_deg": 0.0})
        hole = _grown(_grown(layout.field, pixel / 2), -wide.pixel_size_deg(side) / 2)
        return self.patient.model_class(replace(wide, hole=hole), constants, side)

    @cached_property
    def outside(self) -> np.ndarray:
        layout, side = self.surround.layout, self.surround.resolution
        pixel, field = layout.pixel_size_deg(side), self.patient.layout.field
        fine = self.patient.layout.pixel_size_deg(self.simulator.resolution)
        # The field's outer pixels overhang it by half their width.
        borders = _grown(field, fine / 2).reshape(2, 2)
        # A pixel on the border counts by the part of it that lies outside.
        inside = np.ones((side, side))
        for centres, width, (low, high) in zip(
            layout.pixel_degrees(side), pixel, borders, strict=True
        ):
            inside *= (
                (centres + width / 2).clip(low, high) - (centres - width / 2).clip(low, high)
            ) / width
        return (pixel.prod() / fine.prod() * (1 - inside)).ravel().astype(np.float32)


def _grown(field: np.ndarray, margins: np.ndarray) -> np.ndarray:
    return field + np.outer(margins, (-1, 1)).ravel()
