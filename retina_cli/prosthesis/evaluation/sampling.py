"""How finely an array samples the field, and how finely its percepts must be simulated."""

import math

import numpy as np
from scipy.spatial import KDTree

from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE
from retina_cli.prosthesis.patient.simulator import MAX_RESOLUTION

# With so many pixels to a phosphene's standard deviation, it looks smooth.
PIXELS_PER_RHO = 1.5


def pitch_deg(patient: Patient) -> float:
    """The usual distance between neighbouring electrodes, or a lone one's phosphene's width."""
    places = np.unique(patient.layout.degrees, axis=0)
    if len(places) == 1:
        return 2 * patient.constants.rho_um / MICRONS_PER_DEGREE
    return float(np.median(KDTree(places).query(places, k=2)[0][:, 1]))


def longer_side_deg(patient: Patient) -> float:
    field = patient.layout.field
    return float((field[1::2] - field[::2]).max())


def fine_resolution(patient: Patient, least: int) -> int:
    rhos = longer_side_deg(patient) * MICRONS_PER_DEGREE / patient.constants.rho_um
    return min(max(math.ceil(PIXELS_PER_RHO * rhos), least), MAX_RESOLUTION)
