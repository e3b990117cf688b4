"""The columns that tables of drawings and of ratings share: an electrode and its pulses."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

import numpy as np

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.reading.sheet_layout import plain
from retina_cli.core.reading.spreadsheets import Sheet
from retina_cli.prosthesis.patient.description import Patient

ELECTRODE = {"electrode": ("electrode", "electrodes", "electrode_name")}
PULSES = {
    "amplitude": ("amplitude", "amplitude_ua"),
    "amplitude_xth": ("amplitude_xth",),
    "frequency_hz": ("frequency_hz", "frequency"),
    "phase_ms": ("phase_ms",),
}
# Phosphenes are usually drawn at this many thresholds.
USUAL_AMPLITUDE = 2.0

Where = Callable[[int], str]
"""How a message names a row."""


def rows_of(sheet: Sheet) -> Where:
    return lambda row: f"{sheet.path}, line {sheet.layout.line_of(sheet.cells.index[row])}"


def refuse(bad: np.ndarray, where: Where, problem: str) -> None:
    if bad.any():
        raise RetinaError(f"{where(int(bad.argmax()))}: {problem}")


def refuse_near_misses(sheet: Sheet, columns: Iterable[str]) -> None:
    """A column that is left out gets a default, so one that is misnamed must not pass for that."""
    absent = [column for column in columns if column not in sheet]
    used = {spelling for spellings in (ELECTRODE | PULSES).values() for spelling in spellings}
    for heading in sheet.layout.header:
        if (name := plain(heading)) in used or name in sheet or not name:
            continue
        stem = re.split(r"[\W_]", name)[0]
        meant = [
            each for each in absent if stem and each.startswith(stem if stem[2:] else f"{stem}_")
        ]
        if meant := meant or get_close_matches(name, absent, 1, 0.8):
            raise RetinaError(
                f"{sheet.path} has a column {heading!r}. If that is {' or '.join(meant)}, call it "
                "so. If not, give it quite another name."
            )


def find_electrodes(names: Sequence[str], patient: Patient, where: Where) -> np.ndarray:
    """Their places in a stimulus. A01 is A1, in either letter case."""
    known = patient.layout.names.tolist()
    places = {_plain(name): at for at, name in enumerate(known)}
    places |= {name: at for at, name in enumerate(known)}
    found = [places.get(name, places.get(_plain(name), -1)) for name in names]
    if -1 in found:
        row = found.index(-1)
        raise RetinaError(f"{where(row)}: {unknown('electrode', names[row], known)}")
    return np.array(found)


def _plain(name: str) -> str:
    return re.sub(r"(?<=[a-z])0+(?=\d)", "", name.lower())


def usual_pulse(patient: Patient) -> np.ndarray:
    """Thresholds, hertz and milliseconds. Of a range, it is the middle by ratio."""
    timing = [np.sqrt(low * high) for low, high in patient.limits.timing.values()]
    return np.array([USUAL_AMPLITUDE, *(timing or (np.nan, np.nan))])


def read_pulses(sheet: Sheet, electrodes: np.ndarray, patient: Patient) -> np.ndarray:
    """(rows, 3) in thresholds, hertz and milliseconds. A column that is left out is the usual."""
    usual, thresholds = usual_pulse(patient), patient.thresholds[electrodes]
    if "amplitude" in sheet and "amplitude_xth" in sheet:
        raise RetinaError(f"{sheet.path} has both amplitude and amplitude_xth. Keep one.")
    pulses = np.tile(usual, (len(sheet), 1))
    for column, at in zip(PULSES, (0, 0, 1, 2), strict=True):
        if column in sheet:
            values = sheet.numbers(column, gaps=not patient.pulsed)
            refuse(values <= 0, rows_of(sheet), f"{column} must be above zero.")
            values = values / thresholds if column == "amplitude" else values
            pulses[:, at] = np.where(np.isnan(values), usual[at], values)
    return pulses


def require_threshold(pulses: np.ndarray, where: Where) -> None:
    """Far below threshold nothing is seen, so such an amplitude is in the wrong unit."""
    advice = "amplitude is in µA, and amplitude_xth in multiples of threshold."
    refuse(pulses[:, 0] < 0.5, where, f"the amplitude is under half the threshold. {advice}")
    refuse(pulses[:, 0] > 20, where, f"the amplitude is over 20 times the threshold. {advice}")
