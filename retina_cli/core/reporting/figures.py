"""What all figures share."""

import io
from itertools import chain
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from retina_cli.core.reporting.escapes import one_line

SUFFIXES = (".png", ".pdf", ".svg")
MOST_IN_A_LEGEND = 12
MOST_ROWS_IN_ONE_COLUMN, MOST_PANELS_ACROSS = 4, 6
LONGEST_NAME = 20
LETTERS_AN_INCH = 14
STYLE = {
    "text.parse_math": False,  # Names may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "retina",
}


def style() -> Any:
    """The context to draw and save in."""
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def grid(
    rows: int, columns: int, width: float, height: float, sharex: bool = False
) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes, each `width` by `height` inches."""
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, sharex=sharex)


def rows_of_panels(
    count: int, panels: int, width: float, height: float
) -> tuple[Figure, list[Any]]:
    """A figure, and `count` rows of axes, which stand in two columns if there are many."""
    blocks = 1 + (count > MOST_ROWS_IN_ONE_COLUMN and 2 * panels <= MOST_PANELS_ACROSS)
    figure, axes = grid(max(1, -(-count // blocks)), panels * blocks, width, height)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.07)
    rows = [row[at : at + panels] for at in range(0, panels * blocks, panels) for row in axes]
    for panel in chain.from_iterable(rows[count:]):
        panel.remove()
    return figure, rows[:count]


def add_legend(axes: Any) -> None:
    if 0 < len(axes.get_legend_handles_labels()[0]) <= MOST_IN_A_LEGEND:
        axes.legend()


def add_caption(figure: Figure, text: str) -> None:
    lines = fill(text, int(LETTERS_AN_INCH * figure.get_figwidth()))
    figure.supxlabel(lines, fontsize="medium", color="0.25")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def shortened(name: str) -> str:
    """A user's name for something, to fit a title. Such names often differ only at the end."""
    half = LONGEST_NAME // 2
    return one_line(name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}")


def render(figure: Figure, suffix: str = ".png", stamp: str = "") -> bytes:
    """The same figure gives the same bytes: no date is written. `stamp` goes in its metadata."""
    metadata: dict[str, Any] = {
        ".png": {"Comment": stamp},
        ".pdf": {"Keywords": stamp, "CreationDate": None},
        ".svg": {"Description": stamp, "Date": None},
    }
    figure.savefig(buffer := io.BytesIO(), format=suffix[1:], dpi=120, metadata=metadata[suffix])
    return buffer.getvalue()
