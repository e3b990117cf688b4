"""Columns of a CSV file, as people and spreadsheets save it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.reading.sheet_layout import (
    TWO_READINGS,
    UNSETTLED,
    Layout,
    find_header,
    first_lines,
    plain,
    without_header,
)
from retina_cli.core.reading.sheet_rows import NO_NUMBER, blank_rows, read_rows, stripped

TOTAL = r"(?i)(?:.*\s|sub)?totals?(?:[\s:(].*)?|(?:sum|summe|gesamt|mean|average|count):?"


@dataclass
class Sheet:
    """Columns under our names for them, indexed by their place among the file's rows."""

    layout: Layout
    cells: pd.DataFrame
    """Categorical text, or floats in a column that was read as numeric."""
    unparsed: dict[str, pd.Series]
    """The parts of a numeric column that the fast parser left as text."""
    decimal: str
    totals: list[int]
    """The rows that were left out as totals."""

    @property
    def path(self) -> Path:
        return self.layout.path

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def __len__(self) -> int:
        return len(self.cells)

    def names(self, column: str, gaps: bool = False) -> pd.Categorical:
        """The text of a column, each distinct value stored once. `gaps` allows empty ones."""
        written = self.cells[column].array
        tidy = [_tidy_name(name.strip()) for name in written.categories]
        codes, names = pd.factorize(pd.Index(tidy, dtype=str))
        if len(names) == len(tidy):
            found = written.rename_categories(names)
        else:
            found = pd.Categorical.from_codes(codes[written.codes], names)
        if not gaps and "" in names:
            self._refuse(column, self.cells[column], found == "", "is empty")
        return found

    def texts(self, column: str, gaps: bool = False) -> list[str]:
        return self.names(column, gaps).tolist()

    def numbers(self, column: str, gaps: bool = False) -> np.ndarray:
        """`gaps` allows missing numbers, which come out as NaN."""
        cells = self.cells[column]
        if cells.dtype == float:
            values, texts = cells.to_numpy(), self.unparsed.get(column)
        else:
            values, texts = np.full(len(cells), np.nan), cells.astype(str).str.strip()
        if texts is not None:
            values = values.copy()
            places = cells.index.get_indexer(texts.index)
            values[places] = self._parse(column, texts, values[np.isfinite(values)], gaps)
        bad = np.isinf(values) if gaps else ~np.isfinite(values)
        self._refuse(column, cells, bad, "is not a number")
        return values

    def _parse(self, column: str, texts: pd.Series, others: np.ndarray, gaps: bool) -> np.ndarray:
        """`others` are the numbers of the column that the fast parser did read."""
        texts = texts.str.replace("\N{MINUS SIGN}", "-")
        comma, point = (texts.str.contains(mark, regex=False) for mark in ",.")
        settled = self.decimal if (others % 1).any() else UNSETTLED
        if settled == ".":
            self._refuse(column, texts, comma, "has a comma, where others have points")
        elif settled == "," or comma.any():
            self._refuse(column, texts, point, "has a point, where others have commas")
        if settled == UNSETTLED and texts[comma | point].str.fullmatch(TWO_READINGS).all():
            self._refuse(column, texts, comma, "may hold a decimal or a thousands comma")
            if self.layout.has_semicolons and (len(others) or texts.str.fullmatch(r"-?\d+").any()):
                self._refuse(column, texts, point, "may hold a decimal or a thousands point")
        values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
        bad = ~np.isfinite(values) & ~(texts.isin(NO_NUMBER).to_numpy() & gaps)
        self._refuse(column, texts, bad, "is not a number")
        return values

    def _refuse(self, column: str, cells: pd.Series, bad: Sequence[bool], problem: str) -> None:
        if np.any(bad):
            row = cells.index[np.argmax(bad)]
            text = "" if pd.isna(cells[row]) else str(cells[row])
            raise RetinaError(
                f"{self.path}, line {self.layout.line_of(row)}: {column} {text!r:.60} {problem}. "
                "Give every row a value, and write numbers like 1234 or 1234.5."
            )


def read_sheet(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] = {}
) -> Sheet:
    """Read the columns whose header is one of the given spellings, in any letter case.

    A file that needs only one column may leave out the header.
    """
    if not (layout := find_layout(path, required)):
        wanted = listing(names[0] for names in required.values())
        raise RetinaError(f"{path} needs a header row with the columns {wanted}.")
    if not (sheet := read_columns(layout, places_of(layout, {**required, **optional}))):
        raise RetinaError(f"{path} has no rows.")
    return sheet


def find_layout(path: Path, required: Mapping[str, Sequence[str]]) -> Layout | None:
    def wanted(layout: Layout) -> bool:
        header = {plain(name) for name in layout.header}
        return all(header.intersection(names) for names in required.values())

    with reading(path, "UTF-8 CSV"):
        lines = first_lines(path)
        layout = find_header(path, lines, wanted)
        if not layout and len(required) == 1:
            return without_header(path, lines, next(iter(required.values()))[0])
    return layout


def places_of(layout: Layout, columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Where each column is, for those that the header has."""
    found = {}
    for column, names in columns.items():
        places = [place for place, name in enumerate(layout.header) if plain(name) in names]
        if len(places) > 1:
            both = listing(layout.header[place] for place in places)
            raise RetinaError(
                f"{layout.path} has {len(places)} columns for {column}: {both}. Keep one."
            )
        if places:
            found[column] = places[0]
    return found


def read_columns(
    layout: Layout,
    places: Mapping[str, int],
    numeric: Collection[str] = (),
    skip_totals: bool = False,
) -> Sheet:
    """Read a file of any length. `numeric` columns are parsed as they are read."""
    number_places = {places[column] for column in numeric}
    decimal = layout.decimal_mark(number_places)
    text_places = {place for column, place in places.items() if column not in numeric}
    parts: dict[str, list[pd.Series]] = {column: [] for column in places}
    unparsed: dict[str, list[pd.Series]] = {}
    totals: list[int] = []
    with reading(layout.path, "UTF-8 CSV"):
        for piece in read_rows(layout, text_places, number_places, decimal):
            unwanted = blank_rows(piece)
            if skip_totals:
                is_total = _totals(piece, {0, *places.values()})
                totals += piece.index[is_total].tolist()
                unwanted |= is_total
            piece = piece[~unwanted] if unwanted.any() else piece
            for column, place in places.items():
                cells = piece[place]
                if column in numeric and cells.dtype.kind not in "iuf":
                    unparsed.setdefault(column, []).append(stripped(cells))
                    cells = pd.Series(np.nan, cells.index)
                if column not in numeric and unwanted.any():
                    names = cells.cat.categories
                    unused = np.bincount(cells.cat.codes, minlength=len(names)) == 0
                    cells = cells.cat.remove_categories(names[unused])
                parts[column].append(cells.astype(float) if column in numeric else cells)
    joined = {column: _joined(parts.pop(column), column in numeric) for column in places}
    texts = {column: pd.concat(pieces) for column, pieces in unparsed.items()}
    return Sheet(layout, pd.DataFrame(joined, copy=False), texts, decimal, totals)


def _totals(piece: pd.DataFrame, places: set[int]) -> np.ndarray:
    found = np.zeros(len(piece), bool)
    for cells in (piece[place] for place in places if piece[place].dtype.kind not in "iuf"):
        distinct = cells.cat.categories if cells.dtype == "category" else cells.dropna().unique()
        if words := [text for text in distinct if re.fullmatch(TOTAL, str(text).strip())]:
            found |= cells.isin(words).to_numpy()
    return found


def _joined(parts: list[pd.Series], numeric: bool) -> pd.Series:
    if not parts:
        return pd.Series(dtype=float if numeric else "category")
    if len(parts) == 1:
        return parts[0]
    if numeric:
        return pd.concat(parts)
    index = parts[0].index.append([part.index for part in parts[1:]])
    filled = [part for part in parts if len(part)] or parts[:1]
    return pd.Series(union_categoricals(filled), index)


def _tidy_name(name: str) -> str:
    """A spreadsheet may write the name 12 as 12.0, and numpy as 1.200000e+01."""
    if name.isdigit():
        return name
    if re.fullmatch(r"\d\.\d+[eE]\+\d\d", name) and float(name).is_integer():
        return str(int(float(name)))
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)
