"""A small chart as plain data, which matplotlib can draw, and `svg` a hundred times as fast."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.colors import Colormap

ZERO_LINE = "#9aa1ab"
MINUS = "\N{MINUS SIGN}"


class Line(NamedTuple):
    """NaN in `y` breaks it."""

    x: np.ndarray
    y: np.ndarray
    colour: str
    label: str = ""
    style: Literal["plain", "thin", "filled"] = "plain"
    """A filled line is the area between it and zero."""


class Picture(NamedTuple):
    """Values from -1 to 1, with their first row at the top."""

    values: np.ndarray
    extent: tuple[float, float, float, float]
    """Left, right, bottom and top."""
    colours: Colormap
    scale: tuple[str, str, str]
    """What the colour bar says at -1, 0 and 1."""


@dataclass
class Chart:
    """An axis with no label has no ticks. A picture with both labels keeps its proportions."""

    x_label: str
    y_label: str
    lines: list[Line] = field(default_factory=list)
    picture: Picture | None = None
    zero_lines: str = "y"
    """The axes whose zero is marked."""

    @property
    def to_scale(self) -> bool:
        return bool(self.picture and self.x_label and self.y_label)

    def limits(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        if self.picture:
            return self.picture.extent
        left, right = _span([line.x for line in self.lines])
        low, high = _span([line.y for line in self.lines])
        # Zero is shown unless that would flatten the lines, as it would a trace with a baseline.
        if max(low, -high) < 2 * (high - low):
            low, high = min(low, 0), max(high, 0)
        return left, right, low - 0.04 * (high - low), high + 0.04 * (high - low)


def _span(arrays: list[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate([np.empty(0), *arrays])
    if not len(values := values[np.isfinite(values)]):
        return 0, 1
    low, high = float(values.min()), float(values.max())
    return (low, high) if high - low > 1e-6 * abs(high) else (low, low + (abs(low) or 1))


def draw(chart: Chart, axes: Any) -> None:
    if picture := chart.picture:
        image = axes.imshow(
            picture.values,
            picture.colours,
            vmin=-1,
            vmax=1,
            extent=picture.extent,
            aspect="equal" if chart.to_scale else "auto",
            interpolation="nearest",
        )
        bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.05, 0, 0.05, 1)))
        bar.set_ticks([-1, 0, 1], labels=picture.scale)
        axes.spines[:].set_visible(True)
    for line in chart.lines:
        if line.style == "filled":
            axes.fill_between(line.x, line.y, color=line.colour, linewidth=0, label=line.label)
        else:
            width = 0.9 if line.style == "thin" else 1.6
            axes.plot(line.x, line.y, color=line.colour, linewidth=width, label=line.label)
    for name in chart.zero_lines:
        {"x": axes.axvline, "y": axes.axhline}[name](0, color=ZERO_LINE, linewidth=0.7, zorder=0.5)
    limits = chart.limits()
    axes.set(xlim=limits[:2], ylim=limits[2:], xlabel=chart.x_label, ylabel=chart.y_label)
    for axis, label in ((axes.xaxis, chart.x_label), (axes.yaxis, chart.y_label)):
        if not label:
            axis.set_ticks([])
