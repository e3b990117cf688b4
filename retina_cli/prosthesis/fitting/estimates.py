"""Between a patient's keys and the unknowns of the fit: priors on the way in, intervals out."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from retina_cli.core.errors import UsageError, unknown
from retina_cli.prosthesis.fitting import prediction
from retina_cli.prosthesis.fitting.posterior import Posterior
from retina_cli.prosthesis.fitting.shapes import AREA, ELONGATION, ORIENTATION
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.doubt import END_OF_INTERVAL, SUFFIX, USUAL_FACTORS

PLACES = {
    "rho_um": [prediction.RHO],
    "lambda_um": [prediction.LAMBDA],
    "x_um": [prediction.PLACE_X],
    "y_um": [prediction.PLACE_Y],
    "rotation_deg": [prediction.ROTATION],
    "optic_disc_deg": [prediction.DISC_X, prediction.DISC_Y],
}
# Where the start file states no interval, its value is a rough guess: nine times in ten it is
# within these margins. Those of the optic disc span the usual differences between eyes.
MARGINS = {"x_um": 800, "y_um": 800, "rotation_deg": 25, "optic_disc_deg": (1.8, 1.5)}
FACTORS = {"rho_um": 4, "lambda_um": 5}
# Standard deviations of what all drawings may share, from pixels and from the tracing of axons.
SHARED_ERRORS = {AREA: 0.015, ELONGATION: 0.015, ORIENTATION: np.radians(0.5)}
# The standard deviation of the axons' curvature between eyes, about as Jansonius et al. found.
BEND = 0.3
# Streaks that end at the meridian pin these keys in small jumps, which a Gaussian smooths over.
UNRESOLVED = {"y_um": 30, "rotation_deg": 0.7}
# The drawings determine a key if they narrow its prior to this share.
NARROWED = 0.7
FITTED, UNDETERMINED, FIXED = "fitted", "undetermined", "fixed"


@dataclass(frozen=True)
class Estimate:
    """One key. For the optic disc, each value is a list of x and y."""

    key: str
    status: str
    start: Any
    value: Any
    low: Any = None
    high: Any = None

    def as_keys(self) -> dict[str, Any]:
        # An optic disc in doubt costs an encoder eight anatomies, so only a fitted one is written.
        if self.status == FIXED or (self.status, self.key) == (UNDETERMINED, "optic_disc_deg"):
            return {}
        if self.low is None:
            return {self.key: self.value}
        interval = np.array([self.low, self.high]).T.tolist()
        return {self.key: self.value, self.key + SUFFIX: interval}


def keys_of(patient: Patient) -> list[str]:
    keys = patient.as_keys()
    return [key for key in PLACES if key in keys]


def held_keys(patient: Patient, fix: Collection[str] | str) -> set[str]:
    """A key may be given without its unit, and several with commas between them."""
    names = {short: key for key in keys_of(patient) for short in (key.rpartition("_")[0], key)}
    typed = ",".join([fix] if isinstance(fix, str) else fix).lower().replace(" ", "").split(",")
    for name in filter(None, typed):
        if name not in names:
            raise UsageError("--fix: " + unknown("key", name, keys_of(patient)))
    return {names[name] for name in typed if name}


def prior_of(patient: Patient, held: Collection[str]) -> np.ndarray:
    prior = np.zeros(prediction.UNKNOWNS)
    for key in keys_of(patient):
        if (stated := getattr(patient.doubt, key + SUFFIX)) is not None:
            margin = np.diff(np.log(stated) if key in USUAL_FACTORS else stated).ravel() / 2
        else:
            margin = np.log(FACTORS[key]) if key in FACTORS else np.array(MARGINS[key])
        prior[PLACES[key]] = 0 if key in held else margin / END_OF_INTERVAL
    prior[prediction.OFFSETS][list(SHARED_ERRORS)] = list(SHARED_ERRORS.values())
    prior[prediction.BENDS] = BEND if "lambda_um" in keys_of(patient) else 0
    return prior


def undetermined_keys(patient: Patient, prior: np.ndarray, posterior: Posterior) -> set[str]:
    variances = posterior.covariance.diagonal()
    return {
        key
        for key in keys_of(patient)
        if prior[at := PLACES[key]].any()
        and variances[at].sum() > NARROWED**2 * np.square(prior[at]).sum()
    }


def estimates_of(
    patient: Patient, prior: np.ndarray, posterior: Posterior, chosen: np.ndarray
) -> list[Estimate]:
    """`chosen` are the best unknowns once the undetermined ones are held at their start."""
    undetermined, start, found = undetermined_keys(patient, prior, posterior), patient.as_keys(), []
    for key in keys_of(patient):
        if not prior[at := PLACES[key]].any():
            found.append(Estimate(key, FIXED, start[key], start[key]))
            continue
        variance = posterior.covariance.diagonal()[at] + UNRESOLVED.get(key, 0) ** 2
        margin = END_OF_INTERVAL * np.sqrt(variance)
        centre = posterior.unknowns[at]
        ends = np.minimum(centre - margin, chosen[at]), np.maximum(centre + margin, chosen[at])
        value, low, high = (
            np.exp(each) if key in USUAL_FACTORS else each for each in (chosen[at], *ends)
        )
        scale = 1 if key.endswith("_um") and abs(high - low).min() > 10 else 100
        value = np.array(start[key]) if key in undetermined else np.round(value * scale) / scale
        low, high = np.floor(low * scale) / scale, np.ceil(high * scale) / scale
        low, high = np.minimum(low, value), np.maximum(high, value)
        status = UNDETERMINED if key in undetermined else FITTED
        numbers = (each.squeeze().tolist() for each in (value, low, high))
        found.append(Estimate(key, status, start[key], *numbers))
    return found
