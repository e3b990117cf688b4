"""How finely an array samples the field, and how finely its percepts must be simulated."""

import math

import numpy as np

from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE
from retina_cli.prosthesis.patient.simulator import DEFAULT_RESOLUTION, MAX_RESOLUTION

# With so many pixels to a phosphene's standard deviation, it looks smooth.
PIXELS_PER_RHO = 1.5
# In rho. Pixels this far apart still sum to the same light wherever a phosphene lies.
WIDEST_PIXEL = 1.5


def pitch_deg(patient: Patient) -> float:
    """The usual distance between neighbouring electrodes, or a lone one's phosphene's width."""
    from scipy.spatial import KDTree

    places = np.unique(patient.layout.degrees, axis=0)
    if len(places) == 1:
        return 2 * patient.constants.rho_um / MICRONS_PER_DEGREE
    return float(np.median(KDTree(places).query(places, k=2)[0][:, 1]))


def default_resolution(patient: Patient) -> int:
    """The usual one, or more where its pixels would miss phosphenes between them."""
    enough = math.ceil(_field_in_rho(patient) / WIDEST_PIXEL) + 1
    return min(max(enough, DEFAULT_RESOLUTION), MAX_RESOLUTION // 2)


def fine_resolution(patient: Patient, least: int) -> int:
    """One at which phosphenes look smooth."""
    return min(max(math.ceil(PIXELS_PER_RHO * _field_in_rho(patient)), least), MAX_RESOLUTION)


def _field_in_rho(patient: Patient) -> float:
    return patient.layout.sides_deg.max() * MICRONS_PER_DEGREE / patient.constants.rho_um
