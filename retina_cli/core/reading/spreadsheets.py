"""Columns of a CSV file, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retina_cli.core.errors import RetinaError, listing, reading

SEPARATORS = (",", ";", "\t", "|", " ")
LINES_ABOVE_HEADER = 30
# Reads equally well as a whole number with a thousands comma and as a decimal.
TWO_READINGS = r"[-+]?[1-9]\d{0,2},\d{3}"


@dataclass
class Sheet:
    """Text cells under our names for the columns, indexed by line number."""

    path: Path
    cells: pd.DataFrame

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def texts(self, column: str) -> list[str]:
        self._refuse(column, self.cells[column] == "", "is empty")
        # A spreadsheet may write the name 12 as 12.0.
        return self.cells[column].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True).tolist()

    def numbers(self, column: str) -> np.ndarray:
        texts = self.cells[column].str.replace("\N{MINUS SIGN}", "-")
        has_comma = texts.str.contains(",", regex=False)
        if has_comma.any():
            self._refuse(
                column,
                texts.str.contains(".", regex=False),
                "has a point, where others have commas",
            )
            if texts[has_comma].str.fullmatch(TWO_READINGS).all():
                self._refuse(column, has_comma, "may hold a decimal or a thousands comma")
        values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
        self._refuse(column, ~np.isfinite(values), "is not a number")
        return values

    def _refuse(self, column: str, bad: pd.Series | np.ndarray, problem: str) -> None:
        if bad.any():
            line = self.cells.index[np.argmax(bad)]
            raise RetinaError(
                f"{self.path}, line {line}: {column} {self.cells[column][line]!r} {problem}. "
                "Give every row a value, and write numbers like 1234.5."
            )


def read_sheet(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] = {}
) -> Sheet:
    """Read the columns whose header is one of the given spellings, in any letter case.

    A file that needs only one column may leave out the header.
    """
    with reading(path, "UTF-8 CSV"):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        for above, line in enumerate(lines[:LINES_ABOVE_HEADER]):
            for separator in SEPARATORS:
                header = [_plain(name) for name in next(_rows([line], separator), [])]
                if all(set(names) & set(header) for names in required.values()):
                    body = [(n, text) for n, text in enumerate(lines, 1) if n > above + 1]
                    return _sheet(path, body, separator, header, {**required, **optional})
        first = next((line for line in lines if line.strip()), "")
        if len(required) == 1 and re.match(r'\s*"?[-+.\d]', first):
            name = next(iter(required.values()))[0]
            return _sheet(path, list(enumerate(lines, 1)), ";", [name], required)
    wanted = listing(names[0] for names in required.values())
    raise RetinaError(f"{path} needs a header row with the columns {wanted}.")


def _rows(lines: Sequence[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _plain(name: str) -> str:
    """'X (µm)' and 'x_um' are the same header."""
    return re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", name).lower()).strip("_")


def _sheet(
    path: Path,
    body: list[tuple[int, str]],
    separator: str,
    header: list[str],
    columns: Mapping[str, Sequence[str]],
) -> Sheet:
    if len(header) == 1:
        separator = ";"  # With one column, a comma can only be part of a number.
    body = [(n, text) for n, text in body if text.strip(' \t,;|"')]
    if not body:
        raise RetinaError(f"{path} has no rows.")
    rows = _rows([text for _, text in body], separator)
    numbers, values = zip(*((body[rows.line_num - 1][0], row) for row in rows), strict=True)
    table = pd.DataFrame(list(values), index=list(numbers)).fillna("")
    width = max(place for place, name in enumerate(header) if name) + 1
    surplus = (table.iloc[:, width:] != "").any(axis=1)
    if surplus.any():
        raise RetinaError(
            f"{path}, line {surplus.idxmax()}: more values than the header has columns. "
            "Write decimals with a point."
        )
    cells = pd.DataFrame(index=table.index)
    for column, names in columns.items():
        if places := [place for place, name in enumerate(header) if name in names]:
            if len(places) > 1:
                raise RetinaError(f"{path} has {len(places)} columns for {column}. Keep one.")
            cells[column] = table[places[0]].str.strip() if places[0] in table else ""
    return Sheet(path, cells)
