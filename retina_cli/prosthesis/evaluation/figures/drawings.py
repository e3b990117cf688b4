"""A patient's drawings, under the phosphenes that their patient file predicts."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from retina_cli.core.reporting.figures import add_caption, grid, shortened
from retina_cli.prosthesis.evaluation.naming import patient_name
from retina_cli.prosthesis.fitting.drawings import Drawings
from retina_cli.prosthesis.fitting.scatter import mean_drawings
from retina_cli.prosthesis.fitting.shapes import ORIENTATION, X, Y, half_axes
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.simulator import Simulator

MOST_PANELS, COLUMNS, MOST_IN_A_PANEL = 60, 7, 10
RESOLUTION = 192


def drawings_figure(drawings: Drawings, patient: Patient) -> Figure:
    """Gaze wanders, so each drawing is centred on its prediction. The last panel shows places."""
    pulses = drawings.shaping_pulses(patient)
    means = mean_drawings(drawings.electrodes, pulses, drawings.shapes)
    shown = min(len(means.electrodes), MOST_PANELS)
    half = 1.6 * np.nanquantile(half_axes(means.shapes)[0], 0.9)
    low, high = patient.layout.degrees.min(axis=0), patient.layout.degrees.max(axis=0)
    field = np.column_stack([low - 2 * half, high + 2 * half]).ravel().clip(-90, 90)
    simulator = Simulator(patient.replace(field_deg=field.tolist()), RESOLUTION)
    x, y = simulator.layout.pixel_degrees(RESOLUTION)
    columns = min(COLUMNS, shown + 1)
    figure, axes = grid(math.ceil((shown + 1) / columns), columns, 1.6, 1.8)
    places = axes.flat[shown]
    for row, panel in enumerate(axes.flat[:shown]):
        electrode, pulse = means.electrodes[row], means.pulses[row]
        stimulus = np.zeros(patient.stimulus_shape)
        stimulus[electrode] = simulator.divisors[electrode] * (pulse if patient.pulsed else 1)
        percept = simulator(stimulus)
        if (ink := percept > (level := percept.max() / math.sqrt(math.e))).any():
            centre = np.array([x[ink].mean(), y[ink].mean()])
            panel.contour(x - centre[0], y - centre[1], percept, [level], colors="C3", zorder=3)
            places.plot(*np.column_stack([centre, means.shapes[row, [X, Y]]]), color="0.4", lw=0.6)
            places.plot(*centre, ".", color="C3", markersize=3)
        same = (drawings.electrodes == electrode) & (pulses == pulse).all(axis=1)
        for number in np.flatnonzero(same)[:MOST_IN_A_PANEL]:
            _draw(panel, drawings, number)
        title = shortened(str(patient.layout.names[electrode]))
        title += f", {pulse[0]:.3g}x" * patient.pulsed
        panel.set(xlim=(-half, half), ylim=(-half, half), aspect="equal", title=title)
        panel.tick_params(labelleft=row % columns == 0)
    places.set(aspect="equal", title="places")
    for panel in axes.flat[shown + 1 :]:
        panel.remove()
    if drawings.synthetic:
        figure.suptitle("Synthetic drawings", color="0.4")
    add_caption(
        figure,
        f"Red is what {patient_name(patient)} predicts for {shown} of {len(means.electrodes)} "
        "drawn phosphenes, and grey the drawings, each moved to the same centre. In the last panel "
        "a line leads from each predicted place to the mean drawn one: lines that all point "
        "one way show an offset of gaze. Axes are in degrees.",
    )
    return figure


def _draw(panel: Any, drawings: Drawings, number: int) -> None:
    shape, look = drawings.shapes[number], {"alpha": 0.18, "linewidth": 0}
    if drawings.inks:
        ink = drawings.inks[number]
        (x, y), mask = ink.degrees(drawings.screen_deg), np.ma.masked_equal(ink.mask, False)
        panel.pcolormesh(x - shape[X], y - shape[Y], mask, cmap="gray", rasterized=True, **look)
    else:
        (long, short), angle = half_axes(shape), np.degrees(np.nan_to_num(shape[ORIENTATION]))
        panel.add_patch(Ellipse((0, 0), 2 * long, 2 * short, angle=angle, color="black", **look))
