"""`PatientFit`, and the patient file that it writes."""

import os
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from retina_cli.core.errors import RetinaError, UsageError, system_failures
from retina_cli.core.reporting.progress import log
from retina_cli.core.reporting.records import Record
from retina_cli.core.settings import read_toml
from retina_cli.core.storage.outputs import Output
from retina_cli.prosthesis.fitting import published
from retina_cli.prosthesis.fitting.calibration import Calibration
from retina_cli.prosthesis.fitting.drawings import Drawings, read_drawings
from retina_cli.prosthesis.fitting.estimates import UNDETERMINED, Estimate, held_keys
from retina_cli.prosthesis.fitting.left_out import left_out_scores
from retina_cli.prosthesis.fitting.mistakes import cautions
from retina_cli.prosthesis.fitting.planning import next_electrodes
from retina_cli.prosthesis.fitting.prediction import GAZE
from retina_cli.prosthesis.fitting.ratings import fit_ratings, read_ratings
from retina_cli.prosthesis.patient.description import SHEET_KEYS, Patient, PatientSource
from retina_cli.prosthesis.patient.implant import is_sheet

HDF5 = (".h5", ".hdf5")


def open_drawings(
    path: Path,
    source: PatientSource | None,
    screen_deg: Sequence[float] | None,
    subject: str | None,
) -> tuple[Drawings, Patient]:
    if path.suffix.lower() in HDF5:
        patient = published.published_patient(subject) if source is None else Patient.load(source)
        return published.read_published(path, subject, patient, screen_deg), patient
    if subject is not None:
        raise UsageError("--subject is for beyeler2019.h5. A CSV file holds one person's drawings.")
    patient = _required(source)
    return read_drawings(path, patient, screen_deg), patient


def _required(source: PatientSource | None) -> Patient:
    if source is None:
        raise UsageError("Give --patient, a file that names the implant and guesses at its place.")
    return Patient.load(source)


class PatientFit:
    """A patient file's keys, fitted to that person's drawings of phosphenes, ratings, or both.

    `patient` is the fitted `Patient`, and `estimates` has each key's value, interval and status.

    Arguments:
        drawings: A CSV file that names pictures or describes shapes, or `beyeler2019.h5`.
        patient: The start, which is also the prior: a `Patient` or a patient file.
        screen_deg: The width and height that each picture spans, in degrees.
        subject: Whose drawings to take from `beyeler2019.h5`.
        fix: Keys to hold at their start.
        ratings: A CSV file of rated brightness or size, or "nanduri2012".

    Example:
        >>> from retina_cli import generate_drawings
        >>> folder = generate_drawings("made-up", electrodes=8, repeats=3)
        >>> fit = PatientFit(folder / "drawings.csv", folder / "start.toml", screen_deg=(60, 45))
        >>> truth = Patient.load(folder / "truth.toml")
        >>> abs(fit.patient.constants.rho_um / truth.constants.rho_um - 1) < 0.15
        True
        >>> fit.save("fitted.toml").name
        'fitted.toml'
    """

    @system_failures()
    def __init__(
        self,
        drawings: Path | str | None = None,
        patient: PatientSource | None = None,
        *,
        screen_deg: Sequence[float] | None = None,
        subject: str | None = None,
        fix: Collection[str] | str = (),
        ratings: Path | str | None = None,
    ) -> None:
        self._file = (
            None
            if isinstance(patient, Patient) or patient in (None, "paper")
            else Path(str(patient))
        )
        self.drawings: Drawings | None = None
        if drawings is not None:
            self.drawings, self.start = open_drawings(Path(drawings), patient, screen_deg, subject)
        elif ratings is None:
            raise UsageError("There is nothing to fit. Give a file of drawings, or --ratings.")
        elif screen_deg or subject or fix:
            raise UsageError("--screen-deg, --subject and --fix are for drawings. Leave them out.")
        else:
            self.start = _required(patient)
        self._inputs = [Path(each) for each in (self._file, ratings) if each]
        self.estimates: list[Estimate] = []
        self.cautions: list[str] = []
        self._rating_scores: list[Record] = []
        self._calibration: Calibration | None = None
        if ratings is not None:
            if not self.start.pulsed:
                raise RetinaError('Ratings fit the biphasic model. Set model = "biphasic".')
            read = read_ratings(ratings, self.start)
            self.estimates, self._rating_scores = fit_ratings(read, self.start)
        if self.drawings:
            rated = self.start.replace(**self._keys)
            self._calibration = Calibration(self.drawings, rated, held_keys(rated, fix))
            self.estimates = self._calibration.estimates + self.estimates
            self._inputs += self.drawings.files
            self.cautions = list(cautions(self._calibration.fit, self._calibration.posterior))
        for caution in self.cautions:
            log(caution)
        self.patient = self.start.replace(**self._keys)

    @property
    def _keys(self) -> dict[str, Any]:
        return {key: value for each in self.estimates for key, value in each.as_keys().items()}

    @property
    def synthetic(self) -> bool:
        return bool(self.drawings and self.drawings.synthetic)

    @cached_property
    def scores(self) -> list[Record]:
        """On left-out electrodes, beside simpler guesses."""
        found = self._calibration
        drawn = left_out_scores(found.fit, found.posterior) if found else []
        return self._marked(drawn) + self._rating_scores

    def next_electrodes(self, count: int) -> list[Record]:
        """Those whose drawings would narrow the intervals most, the best first."""
        if not (found := self._calibration):
            raise UsageError("--next chooses electrodes to draw, so it needs drawings.")
        return self._marked(next_electrodes(found.fit, found.posterior, count))

    def records(self) -> list[Record]:
        """One for each fitted number."""
        rows: list[Record] = []
        for each in self.estimates:
            if isinstance(each.value, list):
                rows += [
                    {"key": f"{each.key} {axis}", "status": each.status}
                    | {name: pair and pair[at] for name, pair in list(asdict(each).items())[2:]}
                    for at, axis in enumerate("xy")
                ]
            else:
                rows.append(asdict(each))
        if (found := self._calibration) and found.posterior.measured[0]:
            offsets = zip("xy", found.posterior.unknowns[GAZE].round(1).tolist(), strict=True)
            rows += [
                {"key": f"gaze_deg {axis}", "status": "not stored", "value": offset + 0.0}
                for axis, offset in offsets
            ]
        return self._marked(rows)

    def _marked(self, records: list[Record]) -> list[Record]:
        return [each | {"data": "synthetic"} for each in records] if self.synthetic else records

    @system_failures()
    def save(self, path: Path | str, force: bool = False) -> Path:
        """Write the start's keys and the fitted ones, as an ordinary patient file."""
        keys = read_toml(self._file) if self._file else self.start.changed_keys()
        inputs, folder = list(self._inputs), Path(path).resolve().parent
        for key in SHEET_KEYS:
            if self._file and is_sheet(keys.get(key)):
                inputs.append(sheet := self._file.parent / keys[key])
                keys[key] = os.path.relpath(sheet.resolve(), folder)
        source = "synthetic drawings" if self.synthetic else "the patient's measurements"
        notes = [f"Fitted by `retina fit` to {source}. An interval holds 90% of the belief."]
        if kept := [each.key for each in self.estimates if each.status == UNDETERMINED]:
            notes.append(f"Not determined by them, and kept at the start: {', '.join(kept)}.")
        # The fitted keys go last, each beside its interval.
        stated = {key: value for key, value in keys.items() if key not in self._keys} | self._keys
        stated = {key: value for key, value in stated.items() if value is not None}
        with Output(Path(path), force).writing(inputs) as draft:
            text = "".join(f"# {note}\n" for note in notes + self.cautions) + _as_toml(stated)
            draft.path.write_text(text, encoding="utf-8")
        return Path(path)


def _as_toml(keys: dict[str, Any]) -> str:
    """tomli_w gives every number of an array a line, so short arrays are written here."""
    short = {
        key: np.asarray(value).tolist()
        for key, value in keys.items()
        if key.endswith(("_interval", "_deg", "amplitude")) and isinstance(value, list | tuple)
    }
    tables = {key: value for key, value in keys.items() if isinstance(value, dict)}
    lines = [
        f"{key} = {short[key]}\n" if key in short else tomli_w.dumps({key: value})
        for key, value in keys.items()
        if key not in tables
    ]
    return "".join(lines) + tomli_w.dumps(tables)
