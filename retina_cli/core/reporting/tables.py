"""The one table writer: Markdown, CSV and LaTeX, and the cells that the HTML report shows."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reporting.escapes import for_latex, for_markdown, for_spreadsheet
from retina_cli.core.reporting.records import Record
from retina_cli.core.reporting.summaries import (
    CONDITIONS,
    HIGHER,
    LOWER,
    SCORES,
    Row,
    is_number,
    summarise,
)

FORMATS = ("markdown", "csv", "latex")
TITLES = {
    "mae": "MAE", "mse": "MSE", "ssim": "SSIM", "psnr": "PSNR", "feve": "FEVE",
    "mae_zero": "MAE of zero", "mae_change": "MAE change", "mse_change": "MSE change",
    "val_mse": "val MSE", "anova_p": "ANOVA p", "shapiro_p": "Shapiro p", "levene_p": "Levene p",
}  # fmt: skip
ARROWS = {HIGHER: " ↑", LOWER: " ↓", 0: ""}
# In CSV only, or wherever they tell rows apart.
QUIET = {"patient", "device", "units", "train_minutes", "items", "silent_cells"}
# In CSV only.
HIDDEN = {"seed", "config", "synthetic", "cells"}


class Cell(NamedTuple):
    text: str = ""
    rank: int = 0
    numeric: bool = False


Table = list[list[Cell]]


def format_table(records: Sequence[Record], style: str = "markdown") -> str:
    if style not in FORMATS:
        raise UsageError(unknown("format", style, FORMATS))
    if not records:
        raise RetinaError("There are no records. Try: retina eval | retina table")
    if style == "csv":
        return _csv(summarise(records))
    return "\n".join(map(_markdown if style == "markdown" else _latex, build_tables(records)))


def build_tables(records: Sequence[Record]) -> list[Table]:
    """One table, header first, for each kind of record."""
    kinds: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        kinds[next((name for name in SCORES if name in record), None)].append(record)
    return [_cells(summarise(kind)) for kind in kinds.values()]


def _cells(rows: list[Row]) -> Table:
    columns: dict[str, list[Cell]] = {}
    labels = dict.fromkeys(key for row in rows for key in row.labels)
    for key in sorted(
        labels, key=lambda key: (key != "model", key != "run", key not in CONDITIONS)
    ):
        if _worth_a_column(key, rows):
            columns[_title(key)] = [_label(row, key) for row in rows]
    if any(len(row.records) > 1 for row in rows):
        columns["seeds"] = [Cell(str(len(row.records)), numeric=True) for row in rows]
    for score, direction in SCORES.items():
        if any(score in row.samples for row in rows):
            columns[_title(score) + ARROWS[direction]] = [_score(row, score) for row in rows]
        if score == rows[0].main_score and any(ends := [row.interval() for row in rows]):
            texts = [
                f"{_number(score, end[0])} to {_number(score, end[1])}" if end else ""
                for end in ends
            ]
            columns["95% interval"] = [Cell(text, numeric=True) for text in texts]
    for test in dict.fromkeys(name for row in rows for name in row.tests):
        columns[_title(test)] = [
            Cell(f"{row.tests[test]:.3g}" if test in row.tests else "", numeric=True)
            for row in rows
        ]
    header = [
        Cell(title, numeric=any(cell.numeric for cell in cells)) for title, cells in columns.items()
    ]
    return [header, *map(list, zip(*columns.values(), strict=True))]


def _worth_a_column(key: str, rows: list[Row]) -> bool:
    values = {row.labels.get(key) for row in rows}
    if key == "run":
        names = Counter(
            tuple(row.labels.get(name) for name in ("model", "trial", *CONDITIONS)) for row in rows
        )
        return max(names.values()) > 1 and len({row.records[0].get("run") for row in rows}) > 1
    if key in HIDDEN or key.endswith(("_low", "_high")) or values == {None}:
        return False
    return key not in QUIET or len(values) > 1 or (key == "silent_cells" and values != {0})


def _title(key: str) -> str:
    return TITLES.get(key, key.replace("_", " "))


def _label(row: Row, key: str) -> Cell:
    value = row.records[0].get(key) if key == "run" else row.labels.get(key)
    if is_number(value):
        return Cell(f"{value:,}" if isinstance(value, int) else f"{value:.4g}", numeric=True)
    return Cell("" if value is None else str(value))


def _score(row: Row, score: str) -> Cell:
    if score not in row.samples:
        return Cell()
    text = _number(score, row.mean(score))
    if deviation := row.deviation(score):
        text += " ± " + _number(score, deviation).lstrip("+")
    return Cell(text, row.ranks.get(score, 0), numeric=True)


def _number(score: str, value: float) -> str:
    if score.endswith("_change"):
        return f"{value:+.1%}"
    if score in ("params", "per_second") or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.{1 if score == 'train_seconds' else 2 if abs(value) >= 10 else 4}f}"


def _markdown(table: Table) -> str:
    marks = {0: "{}", 1: "**{}**", 2: "*{}*"}
    texts = [[marks[cell.rank].format(for_markdown(cell.text)) for cell in row] for row in table]
    widths = [max(3, *map(len, column)) for column in zip(*texts, strict=True)]
    layout = list(zip(table[0], widths, strict=True))
    texts.insert(1, ["-" * (width - 1) + (":" if head.numeric else "-") for head, width in layout])
    padded = (
        (
            text.rjust(width) if head.numeric else text.ljust(width)
            for text, (head, width) in zip(row, layout, strict=True)
        )
        for row in texts
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in padded)


def _latex(table: Table) -> str:
    marks = {0: "%s", 1: r"\textbf{%s}", 2: r"\underline{%s}"}
    head, *body = (
        " & ".join(marks[cell.rank] % for_latex(cell.text) for cell in row) + r" \\"
        for row in table
    )
    alignment = "".join("r" if cell.numeric else "l" for cell in table[0])
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\hline",
            head,
            r"\hline",
            *body,
            r"\hline",
            "\\end{tabular}\n",
        ]
    )


def _csv(rows: list[Row]) -> str:
    """Numbers stay whole and unmarked. The last columns name the scores where a row leads."""
    flat: list[dict[str, Any]] = []
    for row in rows:
        values = dict(row.labels)
        for score, samples in row.samples.items():
            values[score] = samples[0] if len(set(samples)) == 1 else row.mean(score)
            if len(samples) > 1:
                values[f"{score}_std"] = row.deviation(score)
        if ends := row.interval():
            values[f"{row.main_score}_low"], values[f"{row.main_score}_high"] = ends
        flat.append(values | {"seeds": len(row.records)} | row.tests)
    names = [*dict.fromkeys(key for values in flat for key in values)]
    lines: list[list[Any]] = [[*names, "best", "second_best"]]
    for row, values in zip(rows, flat, strict=True):
        leads = (
            " ".join(score for score, rank in row.ranks.items() if rank == place)
            for place in (1, 2)
        )
        lines.append([*(values.get(name) for name in names), *leads])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [for_spreadsheet(value) if isinstance(value, str) else value for value in line]
        for line in lines
    )
    return text.getvalue()
