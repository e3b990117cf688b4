"""The charts of a receptive field, in real units, which all figures of cells share."""

from dataclasses import dataclass

import numpy as np
from matplotlib.colors import Colormap

from retina_cli.core.reporting.charts import MINUS, Chart, Line, Picture
from retina_cli.ganglion.analysis.fields import DRIVES, Fields, ReceptiveField
from retina_cli.ganglion.evaluation.figures.colours import OFF_TO_ON, POLARITIES, TO_ON_OFF

OUTLINE_SD = 1.5
# A map is shown this far from its centre, which leaves room for the surround.
REACH_SD, LEAST_REACH_PIXELS = 6, 10
# A larger map is thinned, since its picture is no more pixels wide than this.
MOST_PIXELS = 128
NO_FIELD = "No receptive field: the movie does not explain this cell's responses."


@dataclass
class Space:
    """The frame, in microns where those are known. Places run from the first pixel's middle."""

    shape: tuple[int, int]
    pixel_um: float | None

    @classmethod
    def of(cls, fields: Fields) -> "Space":
        return cls(fields.frame_shape, fields.pixel_um)

    @property
    def sides(self) -> list[int]:
        """Those with more than one pixel: two, one for bars, and none for a full field."""
        return [side for side, pixels in enumerate(self.shape) if pixels > 1]

    @property
    def pixel(self) -> float:
        return self.pixel_um or 1

    @property
    def unit(self) -> str:
        return "µm" if self.pixel_um else "pixels"

    def label(self, side: int) -> str:
        return f"{'yx'[side]} ({self.unit})" if side in self.sides else ""

    def edges(self, start: int, stop: int) -> tuple[float, float]:
        return (start - 0.5) * self.pixel, (stop - 0.5) * self.pixel

    def ellipse(self, field: ReceptiveField) -> np.ndarray:
        """(points, 2): the x and y of the outline."""
        variances, directions = np.linalg.eigh(field.covariance)
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        circle = OUTLINE_SD * np.c_[np.cos(angles), np.sin(angles)]
        points = field.centre + circle * np.sqrt(variances.clip(0)) @ directions.T
        return self.pixel * points[:, ::-1]

    def span(self, field: ReceptiveField) -> np.ndarray:
        """The two ends of the outline, across bars."""
        (side,) = self.sides
        reach = OUTLINE_SD * field.covariance[side, side] ** 0.5
        return self.pixel * (field.centre[side] + np.array([-reach, reach]))


def map_chart(fields: Fields, field: ReceptiveField) -> Chart:
    if field.polarity == "ON-OFF":
        return around_field(fields, field, field.map, TO_ON_OFF, (f"{MINUS}1", "0", "1"))
    signed = field.map if field.polarity == "ON" else -field.map
    return around_field(fields, field, signed, OFF_TO_ON, (f"{MINUS}1 OFF", "0", "1 ON"))


def around_field(
    fields: Fields,
    field: ReceptiveField,
    image: np.ndarray,
    colours: Colormap,
    scale: tuple[str, str, str],
) -> Chart:
    """The part of `image` (H, W) around the field, under its outline. Bars are drawn as stripes."""
    space = Space.of(fields)
    reach = max(LEAST_REACH_PIXELS, REACH_SD * field.covariance.diagonal().max() ** 0.5)
    rows, columns = (
        _around(middle, reach, pixels)
        for middle, pixels in zip(field.centre, space.shape, strict=True)
    )
    extent = space.edges(columns.start, columns.stop) + space.edges(rows.start, rows.stop)[::-1]
    if len(space.sides) == 2:
        points = space.ellipse(field)
        outlines = [np.vstack([points, points[:1]]).T]
    else:
        whole = np.array(space.edges(0, 1))
        ends = [np.array([[end, end], whole]) for end in space.span(field)]
        outlines = ends if space.sides == [1] else [end[::-1] for end in ends]
    lines = [Line(x, y, "#111111", style="thin") for x, y in outlines]
    picture = Picture(image[rows, columns], extent, colours, scale)
    return Chart(space.label(1), space.label(0), lines, picture, zero_lines="")


def _around(middle: float, reach: float, pixels: int) -> slice:
    length = min(pixels, 2 * round(min(reach, pixels)) + 1)
    start = int(np.clip(round(middle) - length // 2, 0, pixels - length))
    step = -(-length // MOST_PIXELS)
    return slice(start, start + length // step * step, step)


def time_course_chart(fields: Fields, *alike: ReceptiveField) -> Chart:
    lines = [Line(fields.lags_ms, each.time_course, POLARITIES[each.polarity]) for each in alike]
    return Chart("ms before the response", "weight", lines)


def nonlinearity_chart(fields: Fields, *alike: ReceptiveField) -> Chart:
    lines = [Line(DRIVES, each.nonlinearity, POLARITIES[each.polarity]) for each in alike]
    return Chart("filtered movie (s.d.)", fields.response_label, lines, zero_lines="xy")


def charts_of(fields: Fields, field: ReceptiveField) -> dict[str, Chart]:
    """One cell's, by title. A full-field movie gives no map."""
    charts = {"Field": map_chart(fields, field)} if Space.of(fields).sides else {}
    return charts | {
        "Time course": time_course_chart(fields, field),
        "Nonlinearity": nonlinearity_chart(fields, field),
    }


def spread(count: int, most: int) -> list[int]:
    """The numbers of at most `most` cells, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
