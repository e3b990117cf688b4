"""Rows of pictures, stimuli and percepts in the visual field, with a colour bar for each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from retina_cli.core.reporting.figures import add_caption
from retina_cli.prosthesis.evaluation.naming import current_unit
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.sampling import pitch_deg

BRIGHTNESS = "brightness\n(white = 1)"
TIMING = {"frequency_hz": ("frequency", "Hz"), "phase_ms": ("phase", "ms")}
# Brightness within this much of black or white does not widen the scale.
UNSEEN = 0.005
# More electrodes than this are too small for outlines.
MOST_OUTLINED = 400
PANEL_INCHES, MARGIN_INCHES = 1.0, (2.3, 0.9)
SHADES = 512


class Row(NamedTuple):
    name: str
    quantity: str
    """With its unit. Rows of one quantity share one scale."""
    values: np.ndarray
    """(N, H, W) on the field, or (N, electrodes)."""
    patient: Patient


def stimulus_rows(name: str, stimuli: np.ndarray, patient: Patient) -> list[Row]:
    """The currents, and the frequency and the phase duration where the encoder has a choice."""
    currents = stimuli[..., 0] if patient.pulsed else stimuli
    rows = [Row(f"{name}stimulus", f"current\n({current_unit(patient)})", currents, patient)]
    for at, (key, (title, unit)) in enumerate(TIMING.items(), 1):
        if key in patient.limits.ranges:
            values = np.where(currents > 0, stimuli[..., at], np.nan)
            rows.append(Row(name + title, f"{title}\n({unit})", values, patient))
    return rows


def draw_rows(rows: Sequence[Row]) -> Figure:
    columns = max(len(row.values) for row in rows)
    size = PANEL_INCHES * np.array([columns, len(rows)]) + MARGIN_INCHES
    figure = Figure(figsize=tuple(size), layout="constrained")
    axes = figure.subplots(len(rows), columns, squeeze=False)
    for row, below, panels in zip(rows, [*rows[1:], None], axes, strict=True):
        scale = _scale([each for each in rows if each.quantity == row.quantity])
        field, pitch = row.patient.layout.field, pitch_deg(row.patient)
        last = below is None or not np.array_equal(below.patient.layout.field, field)
        # Room for the electrodes at the edge of the field.
        left, right, bottom, top = field + 0.75 * pitch * np.array([-1, 1, -1, 1])
        for panel, values in zip(panels, row.values, strict=True):
            if values.ndim == 2:
                _show_picture(panel, values, field, scale)
            else:
                _show_electrodes(panel, values, row.patient, pitch, scale)
            panel.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", frame_on=False)
            for axis, shown in ((panel.xaxis, last), (panel.yaxis, panel is panels[0])):
                axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(_degrees)
                axis.set_visible(shown)
            panel.tick_params(labelsize=7, length=2, pad=1)
        panels[0].set_ylabel(row.name, rotation=0, ha="right", va="center")
        bar = figure.colorbar(scale, cax=panels[-1].inset_axes((1.08, 0.05, 0.07, 0.9)))
        bar.ax.tick_params(labelsize=7, length=2, pad=1)
        bar.set_label(row.quantity, size=7)
    add_caption(
        figure, "Axes are degrees of the visual field. Rows of one quantity share one scale."
    )
    return figure


def _degrees(value: float, _: int) -> str:
    return f"{value:g}°".replace("-", "\N{MINUS SIGN}")


def _scale(rows: Sequence[Row]) -> ScalarMappable:
    """It reaches the extremes of all these rows, so that nothing is clipped."""
    values = np.concatenate([np.nan_to_num(row.values).ravel() for row in rows])
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    if rows[0].quantity == BRIGHTNESS:
        return _brightness_scale(low * (low < -UNSEEN), high if high > 1 + UNSEEN else 1)
    top = max(high, -low) or 1
    if not rows[0].quantity.startswith("current"):
        return ScalarMappable(Normalize(0, top), colormaps["viridis"].with_extremes(bad="white"))
    shades = colormaps["RdBu_r"](np.linspace(0 if low else 0.5, 1, SHADES))
    return ScalarMappable(Normalize(-top if low else 0, top), ListedColormap(shades))


def _brightness_scale(low: float, high: float) -> ScalarMappable:
    """Grey from black to white, blue below black, and orange above white."""
    anchors = [min(low, -0.25), 0, 1, max(high, 2)]
    colours = np.array([(0.1, 0.5, 1), (0, 0, 0), (1, 1, 1), (1, 0.5, 0)])
    levels = np.linspace(low, high, SHADES)
    shades = np.column_stack([np.interp(levels, anchors, channel) for channel in colours.T])
    return ScalarMappable(Normalize(low, high), ListedColormap(shades))


def _show_picture(
    panel: Any, picture: np.ndarray, field: np.ndarray, scale: ScalarMappable
) -> None:
    # The outer pixels' centres lie on the field's edge.
    half = np.repeat(field[1::2] - field[::2], 2) / (len(picture) - 1) / 2
    extent = field + half * [-1, 1, -1, 1]
    panel.imshow(picture, cmap=scale.cmap, norm=scale.norm, extent=extent)


def _show_electrodes(
    panel: Any, values: np.ndarray, patient: Patient, pitch: float, scale: ScalarMappable
) -> None:
    """The discs nearly touch, since at their true size their colours could not be seen."""
    few = len(values) <= MOST_OUTLINED
    width = pitch * (0.85 if few else 1.4)
    discs = EllipseCollection(
        [width],
        [width],
        [0],
        units="xy",
        offsets=patient.layout.degrees,
        offset_transform=panel.transData,
        array=values,
        cmap=scale.cmap,
        norm=scale.norm,
        edgecolors="0.8",
        linewidths=0.3 * few,
        rasterized=not few,
    )
    panel.add_collection(discs)
