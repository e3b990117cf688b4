"""A page for each cell: its field, time course, nonlinearity, responses and scores."""

from collections.abc import Sequence

from retina_cli.core.reporting.pages import Page, Pages, Panel, Value
from retina_cli.core.reporting.records import Record
from retina_cli.ganglion.analysis.fields import Fields
from retina_cli.ganglion.evaluation.columns import COLUMNS
from retina_cli.ganglion.evaluation.figures.field_charts import (
    NO_FIELD,
    OUTLINE_SD,
    Space,
    charts_of,
)
from retina_cli.ganglion.evaluation.figures.traces import Responses
from retina_cli.ganglion.evaluation.records import evaluate
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames

FIELD_PROPORTION, RESPONSE_PROPORTION = 1.5, 6.4


def cell_pages(entry: ScoredFrames, fields: Fields, types: Sequence[str | None]) -> Pages:
    responses, pages = Responses({"predicted": entry}), []
    rows = zip(fields.cells, types, evaluate([entry], per_cell=True), strict=True)
    for index, (cell, name, scores) in enumerate(rows):
        panels: list[Panel | str] = [NO_FIELD]
        if cell.field:
            charts = charts_of(fields, cell.field)
            panels = [Panel(title, chart, FIELD_PROPORTION) for title, chart in charts.items()]
        chart = responses.chart(index, responses.rows_for([index]))
        panels.append(Panel("Predicted against recorded response", chart, RESPONSE_PROPORTION))
        pages.append(Page(_values(fields, fields.describe(cell), name, scores), panels))
    note = "p is the chance of so good a match with shifted responses. Scores are on test data."
    if Space.of(fields).sides:
        note = (
            f"Size is the s.d. of the centre, which is outlined at {OUTLINE_SD} s.d. "
            f"Surround is its weight over the centre's. {note}"
        )
    title = f"The cells of {entry.name}, according to {entry.model.run.path.name}"
    return Pages(title, f"{note} {responses.note}".strip(), pages)


def _values(fields: Fields, about: Record, name: str | None, scores: Record) -> dict[str, Value]:
    described = {
        "cell": about["cell"],
        "polarity": about["polarity"],
        "type": name,
        f"size ({Space.of(fields).unit})": about.get("sigma_um", about["sigma_pixels"]),
        "surround": about["surround"],
        "latency (ms)": about["peak_ms"],
        **{f"colour {at}": about.get(f"weight_{at}") for at in range(fields.channels)},
        "opponent": about.get("opponent"),
        "p": about["p"],
    }
    return {heading: Value.of(value) for heading, value in described.items()} | {
        score.heading: Value.of(scores[score.name], score)
        for score in COLUMNS.scores
        if score.name in scores
    }
