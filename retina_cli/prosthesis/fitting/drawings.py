"""A patient's drawings, from a CSV file that names pictures or describes shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.spreadsheets import Sheet, read_sheet
from retina_cli.prosthesis.fitting import trials
from retina_cli.prosthesis.fitting.ink import Ink, find_ink, read_picture
from retina_cli.prosthesis.fitting.trials import refuse, rows_of
from retina_cli.prosthesis.patient.description import Patient

DESCRIBING = ("x_deg", "y_deg", "area_deg2", "elongation", "eccentricity", "orientation_deg")
COLUMNS = {"file": ("file", "filename", "file_name", "image", "path"), "synthetic": ("synthetic",)}
FEWEST_ELECTRODES, MOST_DRAWINGS = 3, 10_000


@dataclass(frozen=True)
class Drawings:
    electrodes: np.ndarray
    """(N,): each one's place in a stimulus."""
    pulses: np.ndarray
    """(N, 3): thresholds, hertz and milliseconds."""
    shapes: np.ndarray
    """(N, 5), as in `shapes.py`."""
    inks: Sequence[Ink] = ()
    screen_deg: np.ndarray = field(default_factory=lambda: np.full(2, np.nan))
    files: Sequence[Path] = ()
    synthetic: bool = False

    def __post_init__(self) -> None:
        if (count := len(set(self.electrodes.tolist()))) < FEWEST_ELECTRODES:
            raise RetinaError(
                f"Too few drawings: all {len(self.electrodes)} rows are of {count} "
                f"electrode{'s' * (count > 1)}. A fit needs {FEWEST_ELECTRODES}, and a good one 15."
            )

    def shaping_pulses(self, patient: Patient) -> np.ndarray:
        """Only under the biphasic model do the pulses change a phosphene's shape."""
        return self.pulses if patient.pulsed else np.ones_like(self.pulses)


def checked_screen(screen_deg: Sequence[float]) -> np.ndarray:
    screen = np.array(screen_deg, float)
    if screen.shape != (2,) or not ((screen >= 1) & (screen <= 180)).all():
        raise UsageError("--screen-deg is a width and a height, each from 1 to 180 degrees.")
    return screen


def read_drawings(path: Path, patient: Patient, screen_deg: Sequence[float] | None) -> Drawings:
    optional = COLUMNS | trials.PULSES | {name: (name,) for name in DESCRIBING}
    sheet = read_sheet(path, trials.ELECTRODE, optional)
    if "file" not in sheet and "area_deg2" not in sheet:
        raise RetinaError(
            f"{path} needs the columns electrode and file or, to describe the shapes, electrode, "
            "area_deg2, elongation and orientation_deg."
        )
    if len(sheet) > MOST_DRAWINGS:
        raise RetinaError(f"{path} has {len(sheet):,} drawings. The limit is {MOST_DRAWINGS:,}.")
    electrodes = trials.find_electrodes(sheet.texts("electrode"), patient, rows_of(sheet))
    pulses = trials.read_pulses(sheet, electrodes, patient)
    if patient.pulsed:
        trials.refuse_near_misses(sheet, trials.PULSES)
        trials.require_threshold(pulses, rows_of(sheet))
    flags = sheet.texts("synthetic", gaps=True) if "synthetic" in sheet else []
    synthetic = any(flag.lower() not in ("", "0", "no", "false") for flag in flags)
    if "file" not in sheet:
        if screen_deg is not None:
            raise UsageError(f"{path} names no pictures, so --screen-deg has no effect.")
        trials.refuse_near_misses(sheet, DESCRIBING)
        return Drawings(electrodes, pulses, _described(sheet), files=[path], synthetic=synthetic)
    if screen_deg is None:
        raise UsageError("Pictures do not say how large they are. Give --screen-deg WIDTH HEIGHT.")
    screen = checked_screen(screen_deg)
    files = [path.parent / name.replace("\\", "/") for name in sheet.texts("file")]
    inks = _inks(files, screen, rows_of(sheet))
    shapes = np.array([ink.shape(screen) for ink in inks])
    return Drawings(electrodes, pulses, shapes, inks, screen, [path, *files], synthetic)


def _inks(files: list[Path], screen: np.ndarray, where: trials.Where) -> list[Ink]:
    inks: list[Ink] = []
    for row, file in enumerate(files):
        try:
            if not file.is_file():
                raise RetinaError(f"there is no picture {file}.")
            width, height = (picture := read_picture(file)).size
            if inks and (height, width) != inks[0].screen:
                rows, columns = inks[0].screen
                raise RetinaError(
                    f"{file.name} is {width}x{height}, and the first picture is {columns}x{rows}. "
                    "Each must show the whole screen."
                )
            inks.append(find_ink(picture, screen))
        except RetinaError as error:
            raise RetinaError(f"{where(row)}: {error}") from None
    proportion, stated = np.log(width / height), np.log(screen[0] / screen[1])
    if proportion * stated < -0.01:
        raise UsageError(
            f"The pictures are {width}x{height}, and --screen-deg is {screen[0]:g} by "
            f"{screen[1]:g}. Give the width first."
        )
    return inks


def _described(sheet: Sheet) -> np.ndarray:
    x, y, area, ratio, eccentricity, orientation = (
        sheet.numbers(name, gaps=True) if name in sheet else np.full(len(sheet), np.nan)
        for name in DESCRIBING
    )
    where = rows_of(sheet)
    refuse((area <= 0) | (area > 3000), where, "area_deg2 must be from 0 to 3,000 square degrees.")
    refuse(np.fmax(abs(x), abs(y)) > 90, where, "x_deg and y_deg must be within 90 degrees.")
    refuse((eccentricity < 0) | (eccentricity >= 1), where, "eccentricity is from 0 to below 1.")
    advice = "If it runs from 0 to 1, call it eccentricity."
    refuse(ratio < 1, where, f"elongation is length over width, so at least 1. {advice}")
    if np.isnan(area).all():
        raise RetinaError(f"{sheet.path} has no area_deg2 in any row.")
    if (abs(orientation) <= np.pi).sum() == len(sheet) > 10:
        raise RetinaError(f"{sheet.path}: orientation_deg seems to be in radians. Give degrees.")
    ratio = np.where(np.isnan(ratio), 1 / np.sqrt(1 - eccentricity**2), ratio)
    return np.column_stack([x, y, np.log(area), np.log(ratio), np.radians(orientation)])
