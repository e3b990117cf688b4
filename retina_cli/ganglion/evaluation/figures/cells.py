"""A few of the cells: field, time course, nonlinearity, STA and most exciting input."""

from textwrap import fill

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from retina_cli.core.reporting.charts import MINUS, Chart, draw
from retina_cli.core.reporting.figures import add_caption, counted, rows_of_panels, shortened
from retina_cli.ganglion.analysis.fields import Fields, ReceptiveField
from retina_cli.ganglion.evaluation.figures.colours import OFF_TO_ON, POLARITIES
from retina_cli.ganglion.evaluation.figures.field_charts import (
    NO_FIELD,
    OUTLINE_SD,
    Space,
    around_field,
    charts_of,
    spread,
)

MOST_CELLS = 6


def choose_cells(fields: Fields) -> list[int]:
    """The numbers of those to draw. Cells with no field come only where there is room left."""
    with_field = sum(cell.field is not None for cell in fields.cells)
    order = sorted(range(len(fields.cells)), key=lambda at: fields.cells[at].field is None)
    return [order[at] for at in spread(max(with_field, min(len(order), MOST_CELLS)), MOST_CELLS)]


def cells(
    fields: Fields,
    shown: list[int],
    source: str,
    sta: np.ndarray | None = None,
    most_exciting: np.ndarray | None = None,
) -> Figure:
    """A row for each cell of `shown`, with a frame of each of the movies (shown, lags, *frame).

    `most_exciting` runs from -1 for black to 1 for white.
    """
    mapped = bool(Space.of(fields).sides)
    panels = 2 + mapped + (sta is not None) + (most_exciting is not None)
    figure, rows = rows_of_panels(len(shown), panels, 2.5, 2)
    for at, row in enumerate(rows):
        cell = fields.cells[shown[at]]
        title, colour = shortened(cell.name), "0.4"
        if field := cell.field:
            charts = [("", chart) for chart in charts_of(fields, field).values()]
            when = f"at {field.peak_ms:.0f} ms"
            if sta is not None:
                charts.append((f"STA {when}", _sta_chart(fields, field, sta[at])))
            if most_exciting is not None:
                frame, scale = _at_peak(fields, field, most_exciting[at]), ("black", "", "white")
                chart = around_field(fields, field, frame, colormaps["gray"], scale)
                charts.append((f"Most exciting {when}", chart))
            for panel, (heading, chart) in zip(row, charts, strict=True):
                draw(chart, panel)
                panel.set_title(heading, fontsize="medium")
            title, colour = f"{title}: {field.polarity}", POLARITIES[field.polarity]
        else:
            for panel in row:
                panel.axis("off")
            row[0].text(0, 0.95, fill(NO_FIELD, 24), va="top", color=colour)
        row[0].set_title(title, loc="left", weight="bold", color=colour)
    caption = f"{source}: {len(shown)} of {counted(len(fields.cells), 'cell')}."
    add_caption(figure, caption + f" Outlines are at {OUTLINE_SD} s.d." * mapped)
    return figure


def _sta_chart(fields: Fields, field: ReceptiveField, sta: np.ndarray) -> Chart:
    """Its colour bar is in the movie's own pixel values."""
    frame = _at_peak(fields, field, sta)
    top = float(f"{np.abs(frame).max():.2g}") or 1
    return around_field(fields, field, frame / top, OFF_TO_ON, (f"{MINUS}{top:g}", "0", f"{top:g}"))


def _at_peak(fields: Fields, field: ReceptiveField, movie: np.ndarray) -> np.ndarray:
    """The frame at the cell's latency, in its strongest colour."""
    frame = movie[np.abs(fields.lags_ms - field.peak_ms).argmin()]
    return np.atleast_3d(frame)[..., field.colours.argmax()]
