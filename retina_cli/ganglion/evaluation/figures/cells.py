"""The field, time course and nonlinearity of a few of the cells."""

from textwrap import fill

from matplotlib.figure import Figure

from retina_cli.core.reporting.charts import draw
from retina_cli.core.reporting.figures import add_caption, counted, rows_of_panels, shortened
from retina_cli.ganglion.analysis.fields import Fields
from retina_cli.ganglion.evaluation.figures.colours import POLARITIES
from retina_cli.ganglion.evaluation.figures.field_charts import (
    NO_FIELD,
    OUTLINE_SD,
    Space,
    charts_of,
    spread,
)

MOST_CELLS = 10


def cells(fields: Fields, source: str) -> Figure:
    """A row for each cell. Cells with no field are shown only where there is room left."""
    with_field = sum(cell.field is not None for cell in fields.cells)
    order = sorted(fields.cells, key=lambda cell: cell.field is None)
    shown = [order[at] for at in spread(max(with_field, min(len(order), MOST_CELLS)), MOST_CELLS)]
    mapped = bool(Space.of(fields).sides)
    figure, rows = rows_of_panels(len(shown), 2 + mapped)
    for row, cell in zip(rows, shown, strict=True):
        if field := cell.field:
            for panel, chart in zip(row, charts_of(fields, field).values(), strict=True):
                draw(chart, panel)
            title, colour = f"{shortened(cell.name)}: {field.polarity}", POLARITIES[field.polarity]
        else:
            for panel in row:
                panel.axis("off")
            row[0].text(0, 0.95, fill(NO_FIELD, 24), va="top", color="0.4")
            title, colour = shortened(cell.name), "0.4"
        row[0].set_title(title, loc="left", weight="bold", color=colour)
    caption = f"{source}: {len(shown)} of {counted(len(fields.cells), 'cell')}."
    add_caption(figure, caption + f" Outlines are at {OUTLINE_SD} s.d." * mapped)
    return figure
