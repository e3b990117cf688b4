"""From a cell's filter to the words and numbers that describe it."""

import numpy as np

from retina_cli.ganglion.analysis.fields import DRIVES, Polarity, ReceptiveField
from retina_cli.ganglion.filters.cells import LinearCell
from retina_cli.ganglion.filters.outlines import fit_outline

# The first lobe that reaches this share of the largest names the cell. Its rebound may be larger.
LARGE_LOBE = 0.5


def describe(cell: LinearCell, lags_ms: np.ndarray) -> ReceptiveField:
    image, course, colours = cell.filter.separated()
    outline = fit_outline(image, cell.filter.place)
    sign, peak = _first_lobe(course)
    polarity: Polarity = "ON" if sign > 0 else "OFF"
    return ReceptiveField(
        polarity="ON-OFF" if cell.answers_both_signs else polarity,
        map=(image / image.max()).astype(np.float32),
        time_course=course.astype(np.float32),
        colours=(colours / colours.max()).astype(np.float32),
        centre=outline.centre,
        covariance=outline.covariance,
        surround=outline.surround if image.size > 1 else None,
        peak_ms=float(lags_ms[peak]),
        nonlinearity=cell.link(DRIVES),
    )


def _first_lobe(course: np.ndarray) -> tuple[float, int]:
    """Its sign, and the lag of its peak."""
    start = int(np.argmax(np.abs(course) >= LARGE_LOBE * np.abs(course).max()))
    lobe = np.append(np.sign(course[start]) * course[start:], 0)
    return np.sign(course[start]), start + int(lobe[: np.argmax(lobe <= 0)].argmax())
