"""Columns of a CSV file, as people and spreadsheets save it."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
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

FIELDS_AT_ONCE = 2**19
NO_NUMBER = ["", "NaN", "nan", "NAN", "NA", "N/A", "#N/A"]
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
        # A spreadsheet may write the name 12 as 12.0.
        tidy = [re.sub(r"^(\d+)[.,]0+$", r"\1", name.strip()) for name in written.categories]
        codes, names = pd.factorize(pd.Index(tidy, dtype=str))
        found = pd.Categorical.from_codes(codes.astype(np.int32)[written.codes], names)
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
    """Read a file of any length, in pieces. `numeric` columns are parsed as they are read."""
    decimal = layout.decimal_mark({places[column] for column in numeric})
    text_places = {place for column, place in places.items() if column not in numeric}
    parts: dict[str, list[pd.Series]] = {column: [] for column in places}
    unparsed: dict[str, list[pd.Series]] = {}
    totals: list[int] = []
    with reading(layout.path, "UTF-8 CSV"):
        for piece in _pieces(layout, text_places, decimal):
            unwanted = _blank(piece)
            if skip_totals:
                is_total = _totals(piece, {0, *places.values()})
                totals += piece.index[is_total].tolist()
                unwanted |= is_total
            piece = piece[~unwanted] if unwanted.any() else piece
            for column, place in places.items():
                cells = piece[place]
                if column in numeric and cells.dtype.kind not in "iuf":
                    unparsed.setdefault(column, []).append(_stripped(cells))
                    cells = pd.Series(np.nan, cells.index)
                parts[column].append(cells.astype(float) if column in numeric else cells)
    joined = {column: _joined(parts.pop(column), column in numeric) for column in places}
    texts = {column: pd.concat(pieces) for column, pieces in unparsed.items()}
    return Sheet(layout, pd.DataFrame(joined, copy=False), texts, decimal, totals)


def _pieces(layout: Layout, text_places: set[int], decimal: str) -> Iterator[pd.DataFrame]:
    if not layout.sample:
        return
    columns = len(layout.header)
    # One column more than any row should have, to catch values that have no header.
    width = max(columns, *(len(row) for row in layout.sample)) + 1
    with layout.path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ParserWarning)
        for _ in range(layout.lines_above):
            file.readline()  # The parser's own skipping would trip on a quote in a title.
        pieces = pd.read_csv(
            file,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            names=range(width),
            index_col=False,
            # Not "category", which would take the names 1.1 and 1.10 for one number.
            dtype=dict.fromkeys(text_places, object),
            decimal=decimal,
            keep_default_na=False,
            na_values={place: NO_NUMBER for place in range(width) if place not in text_places},
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(FIELDS_AT_ONCE // width, 1000),
        )
        try:
            for piece in pieces:
                if not _blank(piece.iloc[:, columns:]).all():
                    _refuse_surplus(layout)
                for place in text_places:
                    codes, names = pd.factorize(piece[place].to_numpy())
                    piece[place] = pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))
                yield piece
        except pd.errors.ParserError:
            _refuse_surplus(layout)
            raise


def _refuse_surplus(layout: Layout) -> None:
    if line := layout.first_surplus():
        raise RetinaError(
            f"{layout.path}, line {line}: more values than the header has columns. "
            "Name every column, and write decimals with a point."
        )


def _stripped(cells: pd.Series) -> pd.Series:
    return cells.astype(str).fillna("").str.strip()


def _blank(piece: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(piece), bool)
    # Numbers are the quickest to check, and the first column of them rules out most rows.
    for _, cells in sorted(piece.items(), key=lambda item: item[1].dtype.kind not in "iuf"):
        if cells.dtype.kind in "iuf":
            blank &= cells.isna().to_numpy()
        else:
            blank[blank] = _stripped(cells[blank]) == ""
        if not blank.any():
            break
    return blank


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
    if numeric:
        return pd.concat(parts)
    index = parts[0].index.append([part.index for part in parts[1:]])
    return pd.Series(union_categoricals(parts), index)
