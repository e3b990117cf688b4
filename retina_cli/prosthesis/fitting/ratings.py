"""The biphasic model's brightness and size coefficients, from a patient's ratings.

A rating is on the patient's own scale, so it tells only how brightness and size change with the
pulses. The phosphene at twice threshold keeps its brightness and size, and so rho its meaning.
"""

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


def _sums(gaps: np.ndarray, electrodes: np.ndarray) -> np.ndarray:
    """(electrodes, tilts, 3): the count, the sum and the sum of squares of `gaps` (ratings, tilts).

    Gaps are in the logarithm, so the patient's own scale is an offset, which is fitted too.
    """
    owns = (np.unique(electrodes)[:, None] == electrodes).astype(float)
    return np.dstack([owns @ gaps**power for power in range(3)])


def _best_tilt(pooled: np.ndarray, electrodes: int) -> np.ndarray:
    """`pooled` (..., tilts, 3) are the sums over that many electrodes."""
    count, total, squares = np.moveaxis(pooled, -1, 0)
    variances = squares / count - (total / count) ** 2
    # One electrode's ratings err together, so all of them count as two.
    weight = 2 * electrodes / variances.min(axis=-1, keepdims=True).clip(LEAST_SCATTER**2)
    return (weight * variances + (TILTS / PRIOR) ** 2).argmin(axis=-1)


def _proven_tilt(sums: np.ndarray) -> int:
    """The start stays, unless a fit clearly predicts left-out electrodes better."""
    pooled, count = sums.sum(axis=0), len(sums)
    if count >= FEWEST_TO_TEST:
        gains = _left_out(sums, NO_TILT) - _left_out(sums, _best_tilt(pooled - sums, count - 1))
        if gains.mean() <= gains.std(ddof=1) / np.sqrt(count):
            return NO_TILT
    return int(_best_tilt(pooled, count))


def _left_out(sums: np.ndarray, tilts: np.ndarray | int) -> np.ndarray:
    """Each electrode's summed squared error at its one of `tilts`, with the others' offset."""
    own = sums[np.arange(len(sums)), tilts]
    others = sums.sum(axis=0)[tilts] - own
    (count, total, squares), offset = own.T, others[:, 1] / others[:, 0]
    return squares - 2 * offset * total + count * offset**2


def fit_ratings(ratings: Ratings, patient: Patient) -> tuple[list[Estimate], list[Record]]:
    """The coefficients, and their error on left-out electrodes beside the start's."""
    estimates, scores = [], []
    for name, values in ratings.rated.items():
        curve, known = _Curve(name, patient), values > 0
        logs = np.column_stack([curve.logs(tilt, ratings.pulses[known]) for tilt in TILTS])
        sums = _sums(np.log(values[known, None]) - logs, ratings.electrodes[known])
        tilt = _proven_tilt(sums)
        varied = np.ptp(logs[:, NO_TILT + 10] - logs[:, NO_TILT]) > 0.005
        status = UNDETERMINED if not varied else CONFIRMED if tilt == NO_TILT else FITTED
        for key, value in curve.keys(TILTS[tilt]).items():
            start = getattr(patient.constants, key)
            value = float(f"{value:.4g}") if status == FITTED else start
            estimates.append(Estimate(key, status, start, value))
        if len(sums) == 1:
            continue
        unaided = np.array([_proven_tilt(np.delete(sums, out, axis=0)) for out in range(len(sums))])
        for model, tilts in (("fit", unaided), ("start", NO_TILT)):
            error = np.sqrt(_left_out(sums, tilts).sum() / known.sum())
            scores.append({"model": model, "rated": name, "rating_error": float(error)})
    return estimates, scores
