"""Where a CSV file's header is, and how its fields and decimals are written."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

SEPARATORS = (",", ";", "\t", "|")
LINES_ABOVE_HEADER = 100
SAMPLE_LINES = 1000
NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
# Reads equally well as a whole number with a thousands mark and as a decimal.
TWO_READINGS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# No file uses this as its decimal mark, so the parser leaves every fraction as text.
UNSETTLED = "\x01"


@dataclass
class Layout:
    path: Path
    header: list[str]
    """As written, less any empty names at the end."""
    separator: str
    lines_above: int
    """Those before the first row, with the header's own."""
    sample: list[list[str]]
    """The first rows that are not blank."""

    @property
    def has_semicolons(self) -> bool:
        """They mark a locale that may put points between thousands."""
        return self.separator == ";" and len(self.header) > 1

    def decimal_mark(self, places: Iterable[int]) -> str:
        """The mark that the first rows of these columns leave no doubt about."""
        texts = [row[place] for place in places for row in self.sample if place < len(row)]
        texts = [text for text in texts if NUMBER.fullmatch(text)]
        clear = [text for text in texts if not re.fullmatch(TWO_READINGS, text)]
        if any("," in text for text in texts):
            return "," if any("," in text for text in clear) else UNSETTLED
        if not self.has_semicolons or any("." in text for text in clear):
            return "."
        return "." if len(texts) > 1 and not clear else UNSETTLED

    def line_of(self, row: int) -> int:
        """This reads the file again, because a quoted field may span lines."""
        with self.path.open(encoding="utf-8-sig") as file:
            rows = _rows(islice(file, self.lines_above, None), self.separator)
            for _ in islice(rows, row):
                pass
            return self.lines_above + rows.line_num + 1

    def first_surplus(self) -> int | None:
        """The first line with more values than the header has columns."""
        with self.path.open(encoding="utf-8-sig") as file:
            rows = _rows(islice(file, self.lines_above, None), self.separator)
            lines = (rows.line_num for row in rows if "".join(row[len(self.header) :]).strip())
            return next((self.lines_above + line for line in lines), None)


def plain(name: str) -> str:
    """'X (µm)' and 'x_um' are the same header."""
    return re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", name).lower()).strip("_")


def first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return list(islice(file, SAMPLE_LINES))


def is_blank(line: str) -> bool:
    return not line.strip(' \t\n,;|"')


def find_header(path: Path, lines: list[str], wanted: Callable[[Layout], bool]) -> Layout | None:
    """The last line above the numbers that is `wanted`, since a title may use the same words."""
    found = None
    for above, line in enumerate(lines[:LINES_ABOVE_HEADER], 1):
        if is_blank(line):
            continue
        if found and any(NUMBER.fullmatch(field) for field in _fields(line, found.separator)):
            break
        below = [text for text in lines[above:] if not is_blank(text)]
        for separator in _separators(line, below[0] if below else ""):
            header = _fields(line, separator)
            if wanted(Layout(path, header, separator, above, _sample(below[:1], separator))):
                if len(header) == 1 and separator not in line:
                    separator = ";"  # With one column, a comma can only be part of a number.
                found = Layout(path, header, separator, above, _sample(below, separator))
                break
    return found


def without_header(path: Path, lines: list[str], name: str) -> Layout | None:
    """One column of numbers, perhaps under comments."""
    for above, line in enumerate(lines):
        if not (is_blank(line) or line.startswith(("#", "%"))):
            sample = _sample(lines[above:], ";")
            # 1,5 may be one number, but 1,0.5 and 1,2,3 are several.
            several = any(re.search(r",.*[.,]|\..*,", row[0]) for row in sample[:2])
            if several or not NUMBER.fullmatch(line.strip(' \t\n;"')):
                return None
            return Layout(path, [name], ";", above, sample)
    return Layout(path, [name], ";", len(lines), []) if len(lines) < SAMPLE_LINES else None


def _separators(line: str, below: str) -> list[str]:
    """Those that may split a header, the likeliest first."""
    present = [separator for separator in SEPARATORS if separator in line]
    if present:
        # 'Time, s;Cell' has a comma in a name, and its rows have one in each number.
        return sorted(present, key=lambda separator: (separator not in below, separator == ","))
    # 'frame time_s' is two columns, and 'Time (s)' is one.
    return [" ", ";"] if len(_fields(line, " ")) == len(_fields(below, " ")) > 1 else [";"]


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _fields(line: str, separator: str) -> list[str]:
    fields = [field.strip() for field in next(_rows([line.removeprefix("# ")], separator), [])]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _sample(lines: Sequence[str], separator: str) -> list[list[str]]:
    rows = ([field.strip() for field in row] for row in _rows(lines, separator))
    return [row for row in rows if any(row)]
