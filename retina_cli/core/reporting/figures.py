"""What all figures share."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

SUFFIXES = (".png", ".pdf", ".svg")
MOST_IN_A_LEGEND = 12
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


def add_legend(axes: Any) -> None:
    if 0 < len(axes.get_legend_handles_labels()[0]) <= MOST_IN_A_LEGEND:
        axes.legend()


def render(figure: Figure, suffix: str = ".png", stamp: str = "") -> bytes:
    """The same figure gives the same bytes: no date is written. `stamp` goes in its metadata."""
    metadata: dict[str, Any] = {
        ".png": {"Comment": stamp},
        ".pdf": {"Keywords": stamp, "CreationDate": None},
        ".svg": {"Description": stamp, "Date": None},
    }
    figure.savefig(buffer := io.BytesIO(), format=suffix[1:], dpi=120, metadata=metadata[suffix])
    return buffer.getvalue()
