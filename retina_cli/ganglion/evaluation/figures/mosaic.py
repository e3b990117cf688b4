"""For each cell type, its mosaic, time courses and nonlinearities."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from natsort import natsorted

from retina_cli.core.reporting.charts import Chart, draw
from retina_cli.core.reporting.figures import add_caption, counted, rows_of_panels
from retina_cli.ganglion.analysis.cell_types import with_like_signs
from retina_cli.ganglion.analysis.fields import Fields, ReceptiveField
from retina_cli.ganglion.evaluation.figures.colours import POLARITIES
from retina_cli.ganglion.evaluation.figures.field_charts import (
    OUTLINE_SD,
    Space,
    nonlinearity_chart,
    time_course_chart,
)


def mosaic(fields: Fields, types: Sequence[str | None], source: str) -> Figure:
    """A row for each type, which for a full-field movie has no mosaic."""
    members: dict[str, list[ReceptiveField]] = defaultdict(list)
    for cell, name in zip(fields.cells, types, strict=True):
        if name and cell.field:
            members[name].append(cell.field)
    space = Space.of(fields)
    figure, rows = rows_of_panels(len(members), 2 + bool(space.sides), 2.4, 2.4)
    order = natsorted(members, key=lambda name: (list(POLARITIES).index(name.split()[0]), name))
    for row, name in zip(rows, order, strict=True):
        alike = with_like_signs(members[name])
        if space.sides:
            (_ellipses if len(space.sides) == 2 else _spans)(row[0], space, alike)
        _bundle(row[-2], time_course_chart(fields, *alike))
        _bundle(row[-1], nonlinearity_chart(fields, *alike))
        title = f"{name}: {counted(len(alike), 'cell')}"
        row[0].set_title(title, loc="left", weight="bold", color=POLARITIES[alike[0].polarity])
    add_caption(figure, _caption(source, types, bool(space.sides)))
    return figure


def _caption(source: str, types: Sequence[str | None], outlined: bool) -> str:
    sentences = [f"{source}."]
    if any(types):
        sentences += [f"Outlines are at {OUTLINE_SD} s.d."] * outlined + ["Thick lines are means."]
    if without := types.count(None):
        verb = "has" if without == 1 else "have"
        sentences.append(f"{without:,} of {counted(len(types), 'cell')} {verb} no receptive field.")
    return " ".join(sentences)


def _ellipses(axes: Any, space: Space, alike: list[ReceptiveField]) -> None:
    colour, (height, width) = POLARITIES[alike[0].polarity], space.shape
    outlines = PolyCollection(
        [space.ellipse(field) for field in alike],
        facecolors=to_rgba(colour, 0.08),
        edgecolors=colour,
        linewidths=0.9 if len(alike) < 100 else 0.4,
    )
    axes.add_collection(outlines)
    axes.set(xlim=space.edges(0, width), ylim=space.edges(0, height)[::-1], aspect="equal")
    axes.set(xlabel=space.label(1), ylabel=space.label(0))
    axes.spines[:].set_visible(True)


def _spans(axes: Any, space: Space, alike: list[ReceptiveField]) -> None:
    """Bars show only a field's extent across them, so each cell is a line of its own."""
    (side,), colour = space.sides, POLARITIES[alike[0].polarity]
    ends = np.array(sorted((space.span(field) for field in alike), key=np.sum))
    places, thickness = np.arange(1, len(alike) + 1), min(2.5, 60 / len(alike))
    axes.hlines(places, *ends.T, colour, linewidth=thickness)
    axes.plot(ends.mean(axis=1), places, "o", color=colour, markersize=2 * thickness)
    axes.set(xlim=space.edges(0, space.shape[side]), ylim=(0.3, len(alike) + 0.7))
    axes.set(xlabel=space.label(side), ylabel="cell, by position")
    axes.locator_params(axis="y", integer=True, min_n_ticks=1)


def _bundle(axes: Any, chart: Chart) -> None:
    """The chart's lines faintly, under their mean."""
    first, curves = chart.lines[0], np.array([line.y for line in chart.lines])
    mean = np.ma.masked_invalid(curves).mean(axis=0).filled(np.nan)
    draw(replace(chart, lines=[first._replace(y=mean)]), axes)
    faint = to_rgba(first.colour, np.clip(1.2 / len(curves) ** 0.5, 0.04, 0.4))
    lines = [np.c_[line.x, line.y] for line in chart.lines]
    axes.add_collection(LineCollection(lines, colors=faint, linewidths=0.7, zorder=1))
    axes.set_ylim(chart.limits()[2:])
