"""The biphasic model's brightness and size coefficients, from a patient's ratings.

A rating is on the patient's own scale, so it tells only how brightness and size change with the
pulses. The phosphene at twice threshold keeps its brightness and size, and so rho its meaning.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.spreadsheets import read_sheet
from retina_cli.core.reporting.records import Record
from retina_cli.prosthesis.fitting import trials
from retina_cli.prosthesis.fitting.estimates import FITTED, UNDETERMINED, Estimate
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.phosphenes.biphasic.effects import BiphasicConstants

PUBLISHED = "nanduri2012"
KEYS = {
    "brightness": ("brightness_by_drive", "brightness_by_frequency"),
    "size": ("size_by_drive", "size_offset"),
}
# In the logarithm: how far a patient's balance of two coefficients is expected to lie from the
# start's, and how far an electrode's ratings scatter about the model.
PRIOR, SCATTER = 0.5, 0.3


@dataclass(frozen=True)
class Ratings:
    electrodes: np.ndarray
    pulses: np.ndarray
    """(N, 3): thresholds, hertz and milliseconds."""
    rated: dict[str, np.ndarray]
    """For "brightness" or "size", (N,) with NaN where a row has none."""


def read_ratings(source: Path | str, patient: Patient) -> Ratings:
    if str(source) == PUBLISHED:
        return _published()
    columns = trials.PULSES | {name: (name,) for name in KEYS}
    sheet = read_sheet(Path(source), trials.ELECTRODE, columns)
    where = trials.rows_of(sheet)
    electrodes = trials.find_electrodes(sheet.texts("electrode"), patient, where)
    pulses = trials.read_pulses(sheet, patient.thresholds[electrodes], trials.usual_pulse(patient))
    trials.require_threshold(pulses, where)
    rated = {name: sheet.numbers(name, gaps=True) for name in KEYS if name in sheet}
    for name, values in rated.items():
        advice = "Leave it empty if nothing was seen or rated."
        trials.refuse(values <= 0, where, f"{name} must be above zero. {advice}")
    if not (rated := {name: values for name, values in rated.items() if (values > 0).any()}):
        raise RetinaError(f"{source} needs ratings, in a column called brightness or size.")
    return Ratings(electrodes, pulses, rated)


def _published() -> Ratings:
    from pulse2percept.datasets import load_nanduri2012

    table = load_nanduri2012()
    rated = {name: table[name].where(table[name] > 0).to_numpy() for name in KEYS}
    pulses = table[["amp_factor", "freq", "pulse_dur"]].to_numpy(float)
    return Ratings(table["electrode"].factorize()[0], pulses, rated)


class _Curve:
    """One rated quantity. A single number, the tilt, moves the balance of its two coefficients."""

    def __init__(self, name: str, patient: Patient) -> None:
        assert isinstance(patient.constants, BiphasicConstants)
        self.name, self.start, self.usual = name, patient.constants, trials.usual_pulse(patient)

    def _value(self, keys: dict[str, float], pulses: np.ndarray) -> np.ndarray:
        return self.start.model_copy(update=keys).effects(pulses)[list(KEYS).index(self.name)]

    def keys(self, tilt: float) -> dict[str, float]:
        """The second coefficient takes up whatever keeps the usual phosphene as it was."""
        slope, other = KEYS[self.name]
        by_drive = getattr(self.start, slope) * self.start.effects.drive(self.usual)
        whole = self._value({}, self.usual)
        if self.name == "size":
            gain = np.exp(tilt)
            return {slope: getattr(self.start, slope) * gain, other: whole - gain * by_drive}
        gain = np.exp(tilt) * whole / (whole + np.expm1(tilt) * by_drive)
        rest = (whole - gain * by_drive) / self.usual[1]
        return {slope: getattr(self.start, slope) * gain, other: max(rest, 0.0)}

    def logs(self, tilt: float, pulses: np.ndarray) -> np.ndarray:
        return np.log(self._value(self.keys(tilt), pulses))

    def fit(self, pulses: np.ndarray, logs: np.ndarray, electrodes: int) -> float:
        # One electrode's ratings err together, so all of them count as two.
        weight = np.sqrt(2 * electrodes / len(logs)) / SCATTER

        def gaps(tilt: np.ndarray) -> np.ndarray:
            errors = logs - self.logs(tilt[0], pulses)
            return np.append(weight * (errors - errors.mean()), tilt / PRIOR)

        return float(least_squares(gaps, np.zeros(1), bounds=(-6, 6)).x[0])


def fit_ratings(ratings: Ratings, patient: Patient) -> tuple[list[Estimate], list[Record]]:
    """The coefficients, and their error on left-out electrodes beside the start's."""
    estimates, scores = [], []
    for name, values in ratings.rated.items():
        curve, known = _Curve(name, patient), values > 0
        pulses, logs, electrodes = (
            ratings.pulses[known],
            np.log(values[known]),
            ratings.electrodes[known],
        )
        determined = np.ptp(curve.logs(0.1, pulses) - curve.logs(0, pulses)) > 0.005
        distinct = np.unique(electrodes)
        keys = curve.keys(curve.fit(pulses, logs, len(distinct)))
        for key, value in keys.items():
            start = getattr(patient.constants, key)
            found = (
                (FITTED, start, float(f"{value:.4g}"))
                if determined
                else (UNDETERMINED, start, start)
            )
            estimates.append(Estimate(key, *found))
        if len(distinct) < 2:
            continue
        errors: dict[str, list[float]] = {"fitted": [], "start": []}
        for out in (electrodes == each for each in distinct):
            tilt = curve.fit(pulses[~out], logs[~out], len(distinct) - 1)
            for model, gaps in zip(
                errors, (logs - curve.logs(each, pulses) for each in (tilt, 0)), strict=True
            ):
                errors[model] += (gaps[out] - gaps[~out].mean()).tolist()
        scores += [
            {
                "model": model,
                "rated": name,
                "rating_error": float(np.sqrt(np.mean(np.square(each)))),
            }
            for model, each in errors.items()
        ]
    return estimates, scores
