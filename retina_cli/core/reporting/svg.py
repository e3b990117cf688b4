"""Charts as inline SVG, for pages that hold thousands. `report.html` styles the classes."""

import base64
import io
import math
from collections.abc import Iterator
from html import escape

import numpy as np
from PIL import Image

from retina_cli.core.reporting.charts import MINUS, ZERO_LINE, Chart, Line, Picture

# Lengths are in quarters of a CSS pixel, so that whole numbers are fine enough.
ZOOM = 4
HEIGHT = 640
LEFT, RIGHT, ABOVE, BELOW = 230, 60, 80, 170
BAR_WIDTH, BAR_ROOM = 36, 230
SHADES = 65


def to_svg(chart: Chart, title: str, proportion: float) -> str:
    """`proportion` is the axes' width over their height, unless the chart is to scale."""
    left, right, bottom, top = chart.limits()
    width, height = round(proportion * HEIGHT), HEIGHT
    if chart.to_scale:
        ratio = abs((right - left) / (top - bottom))
        width, height = round(min(width, height * ratio)), round(min(height, width / ratio))

    def across(x: np.ndarray) -> np.ndarray:
        return np.rint((x - left) / (right - left) * width).astype(int)

    def down(y: np.ndarray) -> np.ndarray:
        return np.rint((y - top) / (bottom - top) * height).astype(int)

    zero = np.zeros(())
    zero_lines = {"x": f"M{across(zero)} 0V{height}", "y": f"M0 {down(zero)}H{width}"}
    inside = (
        [_image(chart.picture, chart.picture.values, 0, width, height)] if chart.picture else []
    )
    inside += [f'<path stroke="{ZERO_LINE}" d="{zero_lines[name]}"/>' for name in chart.zero_lines]
    for line in chart.lines:
        runs = [(across(line.x[run]), down(line.y[run])) for run in _known_runs(line.y)]
        inside.append(_path(line, runs, int(down(zero))))
    # The inner element clips what lies outside the axes.
    parts = [f'<svg width="{width}" height="{height}">{"".join(inside)}</svg>']

    frame = f"M0 0V{height}H{width}" + "V0z" * bool(chart.picture)
    if chart.x_label:
        ticks = _ticks(left, right, max(2, width // 170))
        for value, at in zip(ticks, across(ticks), strict=True):
            frame += f"M{at} {height}v14"
            parts.append(_text(_number(value), at, height + 66))
        parts.append(_text(chart.x_label, width // 2, height + 140))
    if chart.y_label:
        ticks = _ticks(bottom, top, max(2, height // 110))
        for value, at in zip(ticks, down(ticks), strict=True):
            frame += f"M0 {at}h-14"
            parts.append(_text(_number(value), -22, at + 15, "end"))
        parts.append(_text(chart.y_label, -height // 2, 48 - LEFT, "up"))
    if chart.picture:
        shades = np.linspace(1, -1, SHADES)[:, None]
        parts.append(_image(chart.picture, shades, width + 30, BAR_WIDTH, height))
        frame += f"M{width + 30} 0h{BAR_WIDTH}V{height}h-{BAR_WIDTH}z"
        for text, at in zip(chart.picture.scale, (height, height // 2, 0), strict=True):
            parts.append(_text(text, width + BAR_WIDTH + 46, at + 15, "start"))
    parts += [f'<path class="frame" d="{frame}"/>', *_legend(chart, width)]

    size = (LEFT + width + RIGHT + BAR_ROOM * bool(chart.picture), ABOVE + HEIGHT + BELOW)
    return (
        f'<svg role="img" aria-label="{escape(title)}" width="{size[0] // ZOOM}" '
        f'viewBox="-{LEFT} -{ABOVE} {size[0]} {size[1]}">{"".join(parts)}</svg>'
    )


def _known_runs(values: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(np.r_[False, np.isfinite(values), False]))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2)]


def _path(line: Line, runs: list[tuple[np.ndarray, np.ndarray]], zero: int) -> str:
    outline = ""
    for x, y in runs:
        if line.style == "filled":
            x, y = np.r_[x[0], x, x[-1]], np.r_[zero, y, zero]
        # A point within a level stretch adds nothing, and most bins of a spike train are empty.
        needed = np.r_[True, (y[1:-1] != y[:-2]) | (y[1:-1] != y[2:]), True][: len(y)]
        moves = zip(np.diff(x[needed]).tolist(), np.diff(y[needed]).tolist(), strict=True)
        outline += f"M{x[0]} {y[0]}" + "".join(
            f"l{dx} {dy}" if dx and dy else f"v{dy}" if dy else f"h{dx}" for dx, dy in moves
        )
    paint = "fill" if line.style == "filled" else "stroke"
    return f'<path class="{line.style}" {paint}="{line.colour}" d="{outline}"/>'


def _image(picture: Picture, values: np.ndarray, left: int, width: int, height: int) -> str:
    shades = np.rint((np.nan_to_num(values).clip(-1, 1) + 1) / 2 * (SHADES - 1))
    image = Image.fromarray(shades.astype(np.uint8))
    image.putpalette(picture.colours(np.linspace(0, 1, SHADES), bytes=True)[:, :3].tobytes())
    image.save(buffer := io.BytesIO(), "png")
    return (
        f'<image x="{left}" width="{width}" height="{height}" preserveAspectRatio="none" '
        f'href="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"/>'
    )


def _legend(chart: Chart, width: int) -> Iterator[str]:
    """Above the right end of the axes."""
    for line in reversed([line for line in chart.lines if line.label]):
        width -= 26 * len(line.label) + 110
        yield f'<path class="plain" stroke="{line.colour}" d="M{width} -40h60"/>'
        yield _text(line.label, width + 76, -26, "start")


def _ticks(first: float, last: float, most: int) -> np.ndarray:
    """Round numbers between the two, at most `most` steps apart from end to end."""
    low, high = sorted((first, last))
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * each for each in (1, 2, 5, 10, 20) if power * each * most >= high - low)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def _number(value: float) -> str:
    return f"{value:.8g}".replace("-", MINUS)


def _text(text: str, x: int, y: int, kind: str = "") -> str:
    style = f' class="{kind}"' if kind else ""
    return f'<text{style} x="{x}" y="{y}">{escape(text)}</text>'
