"""Stimuli as CSV: a row for each, with where it came from and a column for each electrode."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.reading.arrays import LazyArray, open_array
from retina_cli.core.reading.sheet_layout import plain
from retina_cli.core.reporting.escapes import for_spreadsheet, one_line
from retina_cli.prosthesis.patient.description import Patient

TABLES = {".csv", ".tsv", ".txt"}
LINES_TO_SEARCH = 30
SUMMARY = r"(?i)(?:grand |sub)?(?:totals?|sum|mean|average):?"
ENDINGS = {"arbitrary": "", "uA": "_ua", "Hz": "_hz", "ms": "_ms"}
Origin = tuple[str, int]
"""A file, and a frame of it counted from 0."""
AddRows = Callable[[np.ndarray, Sequence[Origin]], None]


def units_of(patient: Patient) -> list[str]:
    """That of each number which a stimulus gives an electrode."""
    current = "uA" if patient.limits.in_microamps else "arbitrary"
    return [current, *(each.unit for each in patient.model_class.quantities[1:])]


def columns_of(patient: Patient) -> list[str]:
    """In the order of a flattened stimulus: A1, or A1_ua, or A1_ua, A1_hz and A1_ms."""
    endings = [ENDINGS[unit] for unit in units_of(patient)]
    return [name + ending for name in patient.layout.names.tolist() for ending in endings]


def csv_writer(file: TextIO, patient: Patient, samples: bool) -> AddRows:
    """Gives a function that appends N stimuli, or with `samples` N sets of them, and flushes."""
    columns, rows = columns_of(patient), csv.writer(file, lineterminator="\n")
    rows.writerow(["source", "frame", *["sample"] * samples, *map(for_spreadsheet, columns)])

    def append(stimuli: np.ndarray, origins: Sequence[Origin]) -> None:
        texts = (stimuli + 0.0).reshape(len(origins), -1, len(columns)).astype(str)  # No "-0.0".
        for (source, frame), draws in zip(origins, texts.tolist(), strict=True):
            origin = [for_spreadsheet(one_line(source)), frame]
            rows.writerows([*origin, *[n] * samples, *draw] for n, draw in enumerate(draws))
        file.flush()

    return append


def open_stimuli(path: Path, patient: Patient) -> LazyArray:
    """An array file, or a table whose columns are matched to the patient's by name and unit."""
    if path.suffix.lower() not in TABLES:
        return open_array(path)
    from retina_cli.core.reading.spreadsheets import find_layout, places_of, read_columns

    _check_header(path, patient)
    columns = columns_of(patient)
    spellings = {name: [plain(name)] for name in columns}
    if not (layout := find_layout(path, spellings)):
        raise RetinaError(f"{path} needs a header row with the columns {listing(columns, 6)}.")
    places = places_of(layout, spellings | {"source": ["source"]})
    if not (sheet := read_columns(layout, places, numeric=columns)):
        raise RetinaError(f"{path} has no rows.")
    if "source" in sheet and sheet.cells["source"].astype(str).str.fullmatch(SUMMARY).any():
        raise RetinaError(f"{path} has a row of totals or means, which is no stimulus. Remove it.")
    values = np.column_stack([sheet.numbers(name) for name in columns])
    return LazyArray(str(path), values.reshape(-1, *patient.stimulus_shape))


def _check_header(path: Path, patient: Patient) -> None:
    """A larger implant's table may have all of our names, and must not be read in part."""
    columns, electrodes = columns_of(patient), patient.layout.names.tolist()
    ours = {plain(name) for name in columns}
    units = {plain(name + ending): unit for name in electrodes for unit, ending in ENDINGS.items()}
    with reading(path, "UTF-8 CSV"), path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, LINES_TO_SEARCH))
        rows = [
            next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            for line in lines
            for mark in ",;\t| "
        ]
    header = max(rows, key=lambda row: len(units.keys() & map(plain, row)), default=[])
    theirs = {plain(name): name for name in header}
    advice = "Give the --patient that the stimuli were made for."
    found = {units[key] for key in theirs if key in units}
    if found and found != set(needed := units_of(patient)):
        held = _described(unit for unit in ENDINGS if unit in found)
        raise RetinaError(
            f"{path} is in {held}, and this patient takes {_described(needed)}, in columns such "
            f"as {listing(columns[: len(needed)])}. {advice}"
        )
    if missing := [name for name in columns if plain(name) not in theirs]:
        raise RetinaError(f"{path} has no column for {listing(missing, 6)}. {advice}")
    numbered = [key for key in theirs if re.search(r"\d", key) and not key.startswith("unnamed")]
    if surplus := [theirs[key] for key in numbered if key not in ours]:
        raise RetinaError(
            f"{path} has electrodes that this patient lacks: {listing(surplus, 6)}. {advice}"
        )


def _described(units: Iterable[str]) -> str:
    return listing(units).replace("arbitrary", "arbitrary units").replace("uA", "µA")
