"""The shapes that a patient would draw, as a function of the numbers that are fitted."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from pulse2percept.topography.retina import Watson2014Map

from retina_cli.prosthesis.fitting.shapes import (
    AREA,
    DESCRIPTORS,
    ELONGATION,
    ORIENTATION,
    X,
    Y,
    difference,
    from_moments,
    half_axes,
)
from retina_cli.prosthesis.fitting.streaks import Streaks, arrange
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE, POSE, on_retina
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.axon_map.routes import trace_afresh

# The unknowns. rho and lambda are logarithms. The bends are those of the axons above and below the
# meridian, against the average eye's. The offsets shift every drawing's descriptors alike.
RHO, LAMBDA, PLACE_X, PLACE_Y, ROTATION, DISC_X, DISC_Y = range(7)
PLACE = slice(PLACE_X, PLACE_Y + 1)
DISC, BENDS, ANATOMY, GAZE = slice(5, 7), slice(7, 9), slice(5, 9), slice(9, 11)
OFFSETS = slice(9, UNKNOWNS := 9 + DESCRIPTORS)
# Finite differences. They are wide, or the jaggedness of traced axons would pass for information.
STEPS, DISC_STEP_DEG, BEND_STEP = (0.1, 0.1, 300, 80, 2), 2.5, 0.7
# Axons are traced this many degrees past the streaks, in case the array lies elsewhere.
MARGIN_DEG, MOST_PIXELS_A_SIDE = 5, 400


def unknowns_of(patient: Patient) -> np.ndarray:
    keys = patient.as_keys()
    spreads = np.log([keys["rho_um"], keys.get("lambda_um", 1)])
    pose = [keys[key] for key in POSE]
    return np.r_[spreads, pose, keys.get("optic_disc_deg", (0, 0)), np.zeros(UNKNOWNS - DISC.stop)]


class Predictor:
    """Axons are traced once, with the patient's optic disc. Other anatomy is a linear correction.

    Arguments:
        patient: Gives the implant, the model and the part of the retina to trace.
        drawn: Shapes like those to predict, which tell how far and how finely to trace.
        detail: Pixels across half of a phosphene's width.
    """

    def __init__(self, patient: Patient, drawn: np.ndarray, detail: float) -> None:
        self.patient, self.start, layout = patient, unknowns_of(patient), patient.layout
        self.has_axons = isinstance(patient.constants, AxonMapConstants)
        long, short = (np.nanmedian(each) for each in half_axes(drawn))
        margin = MARGIN_DEG + 2.5 * long
        ends = layout.degrees.min(axis=0) - margin, layout.degrees.max(axis=0) + margin
        field = np.column_stack(ends).ravel().clip(-89, 89)
        sides = field[1::2] - field[::2]
        self.resolution = int(np.clip(sides.max() * detail / short, 64, MOST_PIXELS_A_SIDE))
        self.pixel_deg = sides / (self.resolution - 1)
        # Streaks end at the horizontal meridian, so it must run between two rows of pixels.
        field[2:] -= field[2] % self.pixel_deg[1] - self.pixel_deg[1] / 2
        self.layout = replace(layout, field=field)

    def trace(self, disc: np.ndarray, bend: float = 0) -> Streaks:
        constants = AxonMapConstants(optic_disc_deg=tuple(disc))
        degrees = np.dstack(self.layout.pixel_degrees(self.resolution)).reshape(-1, 2)
        routes = trace_afresh(self.layout, constants, self.resolution, bend)
        return Streaks(arrange(routes, degrees))

    @cached_property
    def own_eye(self) -> Streaks:
        return self.trace(self.start[DISC])

    @cached_property
    def other_eyes(self) -> list[Streaks]:
        moved = [self.trace(self.start[DISC] + step) for step in DISC_STEP_DEG * np.eye(2)]
        return [*moved, self.trace(self.start[DISC], BEND_STEP)]

    def sources(
        self, unknowns: np.ndarray, electrodes: np.ndarray, pulses: np.ndarray
    ) -> np.ndarray:
        """(N, 4): each phosphene's x, y, rho and lambda, in microns."""
        places = on_retina(self.layout.offsets[electrodes], *unknowns[PLACE_X : ROTATION + 1])
        size, streak = self.patient.model_class.stretch(pulses, self.patient.constants)
        rho, lam = np.exp(unknowns[[RHO, LAMBDA]])
        return np.column_stack([places.real, places.imag, rho * size**0.5, lam * streak**0.5])

    def shapes(self, sources: np.ndarray, eye: Streaks | None = None) -> np.ndarray:
        """A phosphene that meets no traced axon is taken to be round."""
        if not self.has_axons:
            return round_shapes(sources)
        moments, shapes = (
            (eye or self.own_eye).moments(sources),
            np.empty((len(sources), DESCRIPTORS)),
        )
        lit = moments[:, 0] > 0
        shapes[lit] = from_moments(moments[lit], self.pixel_deg)
        if not lit.all():
            shapes[~lit] = round_shapes(sources[~lit])
        return shapes

    def __call__(
        self, unknowns: np.ndarray, electrodes: np.ndarray, pulses: np.ndarray
    ) -> np.ndarray:
        sources = self.sources(unknowns, electrodes, pulses)
        shapes = plain = self.shapes(sources)
        if (moved := unknowns[ANATOMY] - self.start[ANATOMY]).any():
            shapes = plain + self._by_anatomy(sources, plain) @ moved
        return shapes + unknowns[OFFSETS]

    def slopes(
        self, unknowns: np.ndarray, electrodes: np.ndarray, pulses: np.ndarray, by_anatomy: bool
    ) -> np.ndarray:
        """(N, 5, unknowns): how each descriptor changes with each unknown."""
        nudges = np.eye(len(STEPS), UNKNOWNS) * np.c_[list(STEPS)]
        nudged = [self.sources(unknowns + each, electrodes, pulses) for each in (*nudges, *-nudges)]
        above, below = self.shapes(np.concatenate(nudged)).reshape(2, len(STEPS), -1, DESCRIPTORS)
        slopes = np.zeros((len(electrodes), DESCRIPTORS, UNKNOWNS))
        slopes[..., : len(STEPS)] = difference(above, below).transpose(1, 2, 0) / STEPS / 2
        slopes[..., OFFSETS] = np.eye(DESCRIPTORS)
        if by_anatomy:
            sources = self.sources(unknowns, electrodes, pulses)
            slopes[..., ANATOMY] = self._by_anatomy(sources, self.shapes(sources))
        return np.nan_to_num(slopes)

    def _by_anatomy(self, sources: np.ndarray, plain: np.ndarray) -> np.ndarray:
        right, up, bent = (difference(self.shapes(sources, eye), plain) for eye in self.other_eyes)
        above = sources[:, 1:2] > 0
        changes = np.dstack([right, up, bent * above, bent * ~above])
        return np.nan_to_num(changes / np.repeat([DISC_STEP_DEG, BEND_STEP], 2))


def round_shapes(sources: np.ndarray) -> np.ndarray:
    """The scoreboard's: discs of radius rho on the retina, which have no orientation."""
    x, y, rho, _ = sources.T
    to_degrees, step = Watson2014Map().ret_to_dva, 0.1 * MICRONS_PER_DEGREE
    centre, right, up = np.array(
        to_degrees(np.array([x, x + step, x]), np.array([y, y, y + step]))
    ).transpose(1, 0, 2)
    (a, b), (c, d) = (right - centre) / step, (up - centre) / step
    shapes = np.empty((len(x), DESCRIPTORS))
    shapes[:, [X, Y]], shapes[:, AREA] = centre.T, np.log(np.pi * rho**2 * np.abs(a * d - b * c))
    shapes[:, ELONGATION], shapes[:, ORIENTATION] = 0, np.nan
    return shapes
