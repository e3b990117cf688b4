"""Stimuli as CSV: a row for each, with where it came from and a column for each electrode."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.reading.arrays import LazyArray, open_array
from retina_cli.core.reading.sheet_layout import plain
from retina_cli.core.reporting.escapes import for_spreadsheet, one_line
from retina_cli.core.storage.outputs import Draft

TABLES = {".csv", ".tsv", ".txt"}
LINES_TO_SEARCH = 30
SUMMARY = r"(?i)(?:grand |sub)?(?:totals?|sum|mean|average):?"
Origin = tuple[str, int]
"""A file, and a frame of it counted from 0."""


@contextmanager
def csv_writer(
    draft: Draft, electrodes: list[str], samples: bool
) -> Iterator[Callable[[np.ndarray, Sequence[Origin]], None]]:
    """Gives a function that appends (N, electrodes), or with `samples` (N, samples, electrodes)."""

    def append(stimuli: np.ndarray, origins: Sequence[Origin]) -> None:
        texts = (stimuli + 0.0).reshape(len(origins), -1, len(electrodes)).astype(str)  # No "-0.0".
        for (source, frame), draws in zip(origins, texts.tolist(), strict=True):
            origin = [for_spreadsheet(one_line(source)), frame]
            rows.writerows([*origin, *[n] * samples, *draw] for n, draw in enumerate(draws))
        file.flush()
        draft.compare()

    with draft.path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["source", "frame", *["sample"] * samples, *map(for_spreadsheet, electrodes)])
        yield append


def open_stimuli(path: Path, electrodes: list[str]) -> LazyArray:
    """An array file, or a table whose columns are matched to `electrodes` by name."""
    if path.suffix.lower() not in TABLES:
        return open_array(path)
    from retina_cli.core.reading.spreadsheets import read_sheet

    _check_header(path, electrodes)
    sheet = read_sheet(path, {name: [plain(name)] for name in electrodes}, {"source": ["source"]})
    if "source" in sheet and sheet.cells["source"].astype(str).str.fullmatch(SUMMARY).any():
        raise RetinaError(f"{path} has a row of totals or means, which is no stimulus. Remove it.")
    return LazyArray(str(path), np.column_stack([sheet.numbers(name) for name in electrodes]))


def _check_header(path: Path, electrodes: list[str]) -> None:
    """A larger implant's table may have all of our names, and must not be read in part."""
    ours = {plain(name) for name in electrodes}
    with reading(path, "UTF-8 CSV"), path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, LINES_TO_SEARCH))
        rows = [
            next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            for line in lines
            for mark in ",;\t| "
        ]
    header = max(rows, key=lambda row: len(ours & set(map(plain, row))), default=[])
    theirs = {plain(name): name for name in header}
    advice = "Give the --patient that the stimuli were made for."
    if missing := [name for name in electrodes if plain(name) not in theirs]:
        raise RetinaError(f"{path} has no column for electrodes {listing(missing, 6)}. {advice}")
    numbered = [key for key in theirs if re.search(r"\d", key) and not key.startswith("unnamed")]
    if surplus := [theirs[key] for key in numbered if key not in ours]:
        raise RetinaError(
            f"{path} has electrodes that this patient lacks: {listing(surplus, 6)}. {advice}"
        )
