"""Stimuli as CSV: a row for each, with where it came from and a column for each electrode."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import LazyArray, open_array
from retina_cli.core.reporting.escapes import for_spreadsheet, one_line
from retina_cli.core.storage.outputs import Draft

TABLES = {".csv", ".tsv", ".txt"}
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
