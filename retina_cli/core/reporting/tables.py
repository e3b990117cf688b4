"""The one table writer: Markdown, CSV and LaTeX, and the cells that the HTML report shows."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reporting.columns import HIGHER, LOWER, NEITHER, Columns, Score
from retina_cli.core.reporting.escapes import for_latex, for_markdown, for_spreadsheet
from retina_cli.core.reporting.labels import choose_labels
from retina_cli.core.reporting.records import Record
from retina_cli.core.reporting.summaries import Row, is_number, summarise

FORMATS = ("markdown", "csv", "latex")
TESTS = {"anova_p": "ANOVA p", "shapiro_p": "Shapiro p", "levene_p": "Levene p"}
ARROWS = {HIGHER: " ↑", LOWER: " ↓", NEITHER: ""}


class Cell(NamedTuple):
    text: str = ""
    rank: int = 0
    numeric: bool = False


Table = list[list[Cell]]


def format_table(records: Sequence[Record], columns: Columns, style: str = "markdown") -> str:
    if style not in FORMATS:
        raise UsageError(unknown("format", style, FORMATS))
    if not records:
        raise RetinaError("There are no records. Try: retina eval | retina table")
    if style == "csv":
        return _csv(summarise(records, columns), columns)
    tables = build_tables(records, columns)
    return "\n".join(map(_markdown if style == "markdown" else _latex, tables))


def build_tables(records: Sequence[Record], columns: Columns) -> list[Table]:
    """One table, header first, for each kind of record. A record's first score tells its kind."""
    kinds: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        kinds[next((score for score in columns.scores if score.name in record), None)].append(
            record
        )
    return [_cells(summarise(kind, columns), columns) for kind in kinds.values()]


def _cells(rows: list[Row], columns: Columns) -> Table:
    table = {
        key.replace("_", " "): list(map(_label, values))
        for key, values in choose_labels(rows, columns).items()
    }
    if any(len(row.records) > 1 for row in rows):
        table["seeds"] = [Cell(str(len(row.records)), numeric=True) for row in rows]
    for score in columns.scores:
        if any(score in row.samples for row in rows):
            table[score.heading + ARROWS[score.better]] = [_score(row, score) for row in rows]
        if score == rows[0].main_score and any(ends := [row.interval() for row in rows]):
            texts = [" to ".join(map(score.format, end or ())) for end in ends]
            table["95% interval"] = [Cell(text, numeric=True) for text in texts]
    for test in dict.fromkeys(name for row in rows for name in row.tests):
        table[TESTS[test]] = [
            Cell(f"{row.tests[test]:.3g}" if test in row.tests else "", numeric=True)
            for row in rows
        ]
    header = [
        Cell(title, numeric=any(cell.numeric for cell in cells)) for title, cells in table.items()
    ]
    return [header, *map(list, zip(*table.values(), strict=True))]


def _label(value: object) -> Cell:
    if is_number(value):
        return Cell(f"{value:,}" if isinstance(value, int) else f"{value:.4g}", numeric=True)
    return Cell("" if value is None else str(value))


def _score(row: Row, score: Score) -> Cell:
    if score not in row.samples:
        return Cell()
    text = score.format(row.mean(score))
    if deviation := row.deviation(score):
        text += " ± " + score.format(deviation).lstrip("+")
    return Cell(text, row.ranks.get(score, 0), numeric=True)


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


def _csv(rows: list[Row], columns: Columns) -> str:
    """Numbers stay whole and unmarked. The last columns name the scores where a row leads."""
    flat: list[dict[str, Any]] = []
    shown = choose_labels(rows, columns)
    for at, row in enumerate(rows):
        values = row.labels | {key: column[at] for key, column in shown.items()}
        for score, samples in row.samples.items():
            values[score.name] = samples[0] if len(set(samples)) == 1 else row.mean(score)
            if len(samples) > 1:
                values[f"{score.name}_std"] = row.deviation(score)
        if (main := row.main_score) and (ends := row.interval()):
            values[f"{main.name}_low"], values[f"{main.name}_high"] = ends
        flat.append(values | {"seeds": len(row.records)} | row.tests)
    names = [*dict.fromkeys(key for values in flat for key in values)]
    lines: list[list[Any]] = [[*names, "best", "second_best"]]
    for row, values in zip(rows, flat, strict=True):
        leads = (
            " ".join(score.name for score, rank in row.ranks.items() if rank == place)
            for place in (1, 2)
        )
        lines.append([*(values.get(name) for name in names), *leads])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [for_spreadsheet(value) if isinstance(value, str) else value for value in line]
        for line in lines
    )
    return text.getvalue()
