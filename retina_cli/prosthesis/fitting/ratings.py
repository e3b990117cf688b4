"""The biphasic model's brightness and size coefficients, from a patient's ratings.

A rating is on the patient's own scale, so it tells only how brightness and size change with the
pulses. The phosphene at twice threshold keeps its brightness and size, and so rho its meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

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
# start's, and the least that ratings are taken to scatter about the model.
PRIOR, LEAST_SCATTER = 1.0, 0.05
TILTS, NO_TILT = np.linspace(-4, 4, 801), 400
FEWEST_TO_TEST = 3
CONFIRMED = "no better fit"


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
    trials.refuse_near_misses(sheet, columns)
    where = trials.rows_of(sheet)
    electrodes = trials.find_electrodes(sheet.texts("electrode"), patient, where)
    pulses = trials.read_pulses(sheet, electrodes, patient)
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


class _Errors:
    """For each electrode and tilt, the sums that give the error of any set of electrodes.

    Errors are in the logarithm, so the patient's own scale is an offset, which is fitted too.
    """

    def __init__(self, gaps: np.ndarray, electrodes: np.ndarray) -> None:
        owns = (np.unique(electrodes)[:, None] == electrodes).astype(float)
        self.sums = np.array([owns @ gaps**power for power in range(3)]).swapaxes(0, 1)

    def best_tilt(self, seen: np.ndarray) -> int:
        count, total, squares = self.sums[seen].sum(axis=0)
        variances = squares / count - (total / count) ** 2
        # One electrode's ratings err together, so all of them count as two.
        weight = 2 * len(seen) / max(variances.min(), LEAST_SCATTER**2)
        return int((weight * variances + (TILTS / PRIOR) ** 2).argmin())

    def proven_tilt(self, seen: np.ndarray) -> int:
        """The start stays, unless a fit clearly predicts left-out electrodes better."""
        if len(seen) >= FEWEST_TO_TEST:
            gains = self.left_out(seen, lambda _: NO_TILT) - self.left_out(seen, self.best_tilt)
            if gains.mean() <= gains.std(ddof=1) / np.sqrt(len(seen)):
                return NO_TILT
        return self.best_tilt(seen)

    def left_out(self, seen: np.ndarray, choose: Callable[[np.ndarray], int]) -> np.ndarray:
        """Each electrode's summed squared error, with the tilt and the offset of the others."""
        errors = []
        for out in seen:
            tilt = choose(others := seen[seen != out])
            count, total, _ = self.sums[others, :, tilt].sum(axis=0)
            errors.append(self.sums[out, :, tilt] @ ((total / count) ** 2, -2 * total / count, 1))
        return np.array(errors)


def fit_ratings(ratings: Ratings, patient: Patient) -> tuple[list[Estimate], list[Record]]:
    """The coefficients, and their error on left-out electrodes beside the start's."""
    estimates, scores = [], []
    for name, values in ratings.rated.items():
        curve, known = _Curve(name, patient), values > 0
        logs = np.column_stack([curve.logs(tilt, ratings.pulses[known]) for tilt in TILTS])
        errors = _Errors(np.log(values[known, None]) - logs, ratings.electrodes[known])
        tilt = errors.proven_tilt(everyone := np.arange(len(errors.sums)))
        varied = np.ptp(logs[:, NO_TILT + 10] - logs[:, NO_TILT]) > 0.005
        status = UNDETERMINED if not varied else CONFIRMED if tilt == NO_TILT else FITTED
        for key, value in curve.keys(TILTS[tilt]).items():
            start = getattr(patient.constants, key)
            value = float(f"{value:.4g}") if status == FITTED else start
            estimates.append(Estimate(key, status, start, value))
        rivals = {"fit": errors.proven_tilt, "start": lambda _: NO_TILT}
        for model, choose in rivals.items() if len(everyone) > 1 else ():
            error = np.sqrt(errors.left_out(everyone, choose).sum() / known.sum())
            scores.append({"model": model, "rated": name, "rating_error": float(error)})
    return estimates, scores
