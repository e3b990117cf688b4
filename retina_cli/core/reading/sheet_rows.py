"""The rows of a CSV file through pandas' C parser, fast and in little memory."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import distinct_labels
from retina_cli.core.reading.sheet_layout import UNSETTLED, Layout, first_lines

FIELDS_AT_ONCE = 2**19
# A file that is this long and this narrow is worth trying in one call, and fits in memory.
LONG_BYTES, NARROW_COLUMNS = 2**20, 5
NO_NUMBER = ["", "NaN", "nan", "NAN", "NA", "N/A", "#N/A"]


def read_rows(
    layout: Layout, texts: set[int], numbers: set[int], decimal: str
) -> Iterator[pd.DataFrame]:
    """Tables whose index counts every row, and whose columns are numbered as in the file.

    The columns `texts` are categorical. Any other is numeric wherever that is possible.
    """
    if not layout.sample:
        return
    options = {
        "sep": r"\s+" if layout.separator == " " else layout.separator,
        "decimal": decimal,
        "keep_default_na": False,
        "skip_blank_lines": False,
    }
    if (table := _at_once(layout, texts, numbers, options)) is not None:
        yield table
    else:
        yield from _in_pieces(layout, texts, options)


def _at_once(
    layout: Layout, texts: set[int], numbers: set[int], options: dict[str, Any]
) -> pd.DataFrame | None:
    """Twice as fast as in pieces, but only for a regular file. None for any other."""
    lines, width = first_lines(layout.path), len(layout.header)
    names = [row[place] for row in layout.sample for place in texts if place < len(row)]
    if (
        layout.path.stat().st_size < LONG_BYTES
        or not len(layout.sample[0]) <= width <= NARROW_COLUMNS
        or options["decimal"] == UNSETTLED
        or any(line.count('"') % 2 for line in lines[: layout.lines_above])
        or any(re.fullmatch(r"0\d+", name) for name in names)  # The parser would drop the zero.
    ):
        return None
    numbered = all(name.isdigit() for name in names)  # The parser is quicker with numbers.
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            table = pd.read_csv(
                layout.path,
                encoding="utf-8-sig",
                skiprows=layout.lines_above,
                names=range(width),
                dtype=None if numbered else dict.fromkeys(texts, "category"),
                na_values={place: NO_NUMBER for place in range(width) if place not in texts},
                skipinitialspace=any(' "' in line for line in lines),
                **options,
            )
    except pd.errors.ParserError:
        return None
    if not isinstance(table.index, pd.RangeIndex) or any(
        table[place].dtype.kind not in "iuf" for place in numbers
    ):
        return None
    for place in texts:
        if (column := _categories(table[place])) is None:
            return None
        if column.categories.dtype.kind in "fb" or column.isna().any():
            return None
        table[place] = column.rename_categories([str(name) for name in column.categories])
    return table


def _categories(cells: pd.Series) -> pd.Categorical | None:
    """None for a column that began with whole numbers and went on with something else."""
    if cells.dtype == "category":
        return cells.array
    if (values := cells.to_numpy()).dtype.kind != "i":
        return None
    names, codes = distinct_labels(values)
    return pd.Categorical.from_codes(codes, names, validate=False)


def _in_pieces(layout: Layout, texts: set[int], options: dict[str, Any]) -> Iterator[pd.DataFrame]:
    columns = len(layout.header)
    # One column more than any row should have, to catch values that have no header.
    width = max(columns, *(len(row) for row in layout.sample)) + 1
    with (
        layout.path.open(encoding="utf-8-sig") as file,
        warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning),
    ):
        for _ in range(layout.lines_above):
            file.readline()  # The parser's own skipping would trip on a quote in a title.
        pieces = pd.read_csv(
            file,
            names=range(width),
            index_col=False,
            # Not "category", which would take the names 1.1 and 1.10 for one number.
            dtype=dict.fromkeys(texts, object),
            na_values={place: NO_NUMBER for place in range(width) if place not in texts},
            skipinitialspace=True,
            low_memory=False,
            chunksize=max(FIELDS_AT_ONCE // width, 1000),
            **options,
        )
        try:
            for piece in pieces:
                if not blank_rows(piece.iloc[:, columns:]).all():
                    _refuse_surplus(layout)
                for place in texts:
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


def stripped(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()


def blank_rows(piece: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(piece), bool)
    # Numbers are the quickest to check, and the first column of them rules out most rows.
    for _, cells in sorted(piece.items(), key=lambda item: item[1].dtype.kind not in "iuf"):
        if cells.dtype.kind in "iuf":
            blank &= cells.isna().to_numpy()
        else:
            blank[blank] = stripped(cells[blank]) == ""
        if not blank.any():
            break
    return blank
