"""Figures of fields show each cell where it is, in real units and in its polarity's colour."""

import numpy as np
import pytest
from made_up_types import Kind, made_up_fields
from matplotlib.colors import to_hex

from retina_cli.core.reporting.figures import render, style
from retina_cli.ganglion.analysis.cell_types import cell_types
from retina_cli.ganglion.evaluation.figures.cells import cells
from retina_cli.ganglion.evaluation.figures.colours import POLARITIES
from retina_cli.ganglion.evaluation.figures.field_charts import map_chart
from retina_cli.ganglion.evaluation.figures.mosaic import mosaic

KINDS = [Kind(), Kind("ON"), Kind(None), Kind(peak_ms=140), Kind("ON-OFF")]


def mosaic_of(kinds, **options):
    fields = made_up_fields(kinds, **options)
    return fields, mosaic(fields, cell_types(fields), "Made up")


def titles(figure):
    return [title for axes in figure.axes if (title := axes.get_title("left"))]


def test_a_mosaic_for_each_type():
    fields, figure = mosaic_of(KINDS * 6, pixel_um=30)
    assert titles(figure) == [f"{name}: 6 cells" for name in ("ON 1", "OFF 1", "OFF 2", "ON-OFF 1")]
    assert "6 of 30 cells have no receptive field" in figure.get_supxlabel().replace("\n", " ")
    space, time, _ = figure.axes[6:9]
    (outlines,), slow = space.collections, [cell.field for cell in fields.cells[3::5]]
    for path, field in zip(outlines.get_paths(), slow, strict=True):
        offsets = path.vertices[:, ::-1] / 30 - field.centre
        squares = (offsets @ np.linalg.inv(field.covariance) * offsets).sum(axis=1)
        np.testing.assert_allclose(squares, 1.5**2)
    assert (space.get_xlabel(), space.get_xlim()) == ("x (µm)", (-15, 1185))
    assert to_hex(outlines.get_edgecolor()[0]) == time.lines[0].get_color() == POLARITIES["OFF"]
    mean = np.mean([field.time_course for field in slow], axis=0)
    np.testing.assert_allclose(time.lines[0].get_xydata(), np.c_[fields.lags_ms, mean])
    # The signs of ON-OFF cells' time courses must not cancel.
    assert np.linalg.norm(figure.axes[10].lines[0].get_ydata()) > 0.9


@pytest.mark.parametrize(("shape", "side"), [((1, 40), 1), ((40, 1), 0)])
def test_bars_give_each_cell_a_span(shape, side):
    fields, figure = mosaic_of([Kind()], shape=shape)
    field = fields.cells[0].field
    ends = field.centre[side] + 1.5 * field.sigma_pixels * np.array([-1, 1])
    np.testing.assert_allclose(figure.axes[0].collections[0].get_segments()[0][:, 0], ends)
    drawn = [(line.y, line.x)[side][0] for line in map_chart(fields, field).lines]
    np.testing.assert_allclose(drawn, ends)


def test_a_full_field_has_time_courses_and_no_mosaic():
    _, figure = mosaic_of(KINDS[:2], shape=(1, 1))
    labels = [axes.get_xlabel() for axes in figure.axes]
    assert labels == ["ms before the response", "filtered movie (s.d.)"] * 2


def test_no_fields_give_only_a_caption():
    _, figure = mosaic_of([Kind(None)] * 3)
    assert not figure.axes and "3 of 3 cells" in figure.get_supxlabel() and render(figure)


@pytest.mark.parametrize(("polarity", "other"), [("ON", "OFF"), ("OFF", "ON")])
@pytest.mark.parametrize(("shape", "sigma"), [((60, 90), 2), ((400, 500), 30)])
def test_a_map_has_its_polaritys_colour_at_its_centre(polarity, other, shape, sigma):
    fields = made_up_fields([Kind(polarity, sigma=sigma)], shape=shape, noise=0, pixel_um=10)
    field = fields.cells[0].field
    values, (left, right, bottom, top), colours, _ = map_chart(fields, field).picture
    peak = np.unravel_index(np.abs(values).argmax(), values.shape)
    place = [top, left] + (np.add(peak, 0.5) / values.shape) * [bottom - top, right - left]
    np.testing.assert_allclose(place / 10, field.centre, atol=0.3 * sigma)
    sign = np.sign(values[peak])
    assert to_hex(colours((1 + sign) / 2)) == POLARITIES[polarity]
    assert to_hex(colours((1 - sign) / 2)) == POLARITIES[other] and (sign * values).min() < 0


def test_cells_keep_their_names_as_text():
    fields = made_up_fields(KINDS[:3])
    fields.cells[0].name = r"$\nothing^$"
    with style():
        assert render(figure := cells(fields, [0, 1, 2], "Made up"))
    assert titles(figure) == [r"$\nothing^$: OFF", "c1: ON", "c2"]
    assert "No receptive field" in figure.axes[6].texts[0].get_text()
