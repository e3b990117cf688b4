"""The electrodes on the retina, and where they lie in the visual field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from retina_cli.core.errors import UsageError
from retina_cli.core.reporting.figures import add_caption, counted, grid, shortened
from retina_cli.prosthesis.evaluation.naming import patient_name
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.patient.implant import DIAMETER_PER_PITCH
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE
from retina_cli.prosthesis.patient.sampling import pitch_deg
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.runs import EncoderRun

# The view is this much wider than the electrodes and the field.
VIEW = 1.15
# Names keep this share of the view from each other, or that share for each letter if it is more.
NAME_ROOM, LETTER_ROOM = 0.04, 0.014
# Past so many electrodes, names keep further apart, or they would hide the array.
MOST_NAMED, THINNING = 130, 2.5
BUNDLES = 200


def patient_shown(runs: Sequence[EncoderRun], source: PatientSource | None) -> Patient:
    """The one patient that the runs and --patient agree on."""
    patients = {run.patient for run in runs} | ({Patient.load(source)} if source else set())
    if len(patients) > 1:
        raise UsageError("This figure shows one patient. Name one run, or give --patient alone.")
    return patients.pop() if patients else Patient.load("paper")


def implant(patient: Patient) -> Figure:
    from pulse2percept.topography.retina import Watson2014Map

    layout, to_retina = patient.layout, Watson2014Map().dva_to_ret
    figure, ((retina, visual),) = grid(1, 2, 5.5, 6.3)
    x, y = (np.r_[a[0], a[:, -1], a[-1, ::-1], a[::-1, 0]] for a in layout.pixel_degrees(20))
    unknown = np.isnan(layout.areas)
    usual = DIAMETER_PER_PITCH * pitch_deg(patient) * MICRONS_PER_DEGREE
    diameters = np.where(unknown, usual, 2 * np.sqrt(layout.areas / np.pi))
    width = _frame(retina, layout.microns, diameters, np.column_stack(to_retina(x, y)))
    named = _with_room_for_names(layout.names, layout.microns / width, ~layout.alive)
    _draw_array(retina, patient, layout.microns, diameters, named)
    _frame(visual, layout.degrees, diameters / MICRONS_PER_DEGREE, np.c_[x, y])
    _draw_array(visual, patient, layout.degrees, diameters / MICRONS_PER_DEGREE, named)
    if isinstance(patient.constants, AxonMapConstants):
        _draw_axons(retina, patient, patient.constants)
    retina.set(xlabel="x (µm)", ylabel="y (µm)", title=f"On the retina of the {layout.eye} eye")
    visual.set(xlabel="x (degrees)", ylabel="y (degrees)", title="In the visual field")
    figure.legend(*retina.get_legend_handles_labels(), loc="outside upper center", ncols=7)
    size = "whose size is not known" if unknown.any() else "drawn as discs of their true area"
    add_caption(
        figure,
        f"{patient_name(patient)}: {counted(len(layout), 'electrode')}, {size}. The upper retina "
        f"sees the lower visual field. Near the fovea a degree is about {MICRONS_PER_DEGREE} µm.",
    )
    return figure


def _frame(axes: Any, places: np.ndarray, diameters: np.ndarray, outline: np.ndarray) -> float:
    """Outline the field, zoom to it and the electrodes, and give the view's width."""
    radii = diameters[:, None] / 2
    shown = np.r_[places - radii, places + radii, outline]
    middle, width = (shown.min(axis=0) + shown.max(axis=0)) / 2, VIEW * np.ptp(shown, axis=0).max()
    xlim, ylim = middle[:, None] + [-width / 2, width / 2]
    axes.set(xlim=xlim, ylim=ylim, aspect="equal")
    axes.plot(*outline.T, color="C0", linewidth=1, label="simulated field")
    if (np.abs(middle) < width / 2).all():
        axes.plot(0, 0, "+", color="C0", markersize=12, zorder=4, label="fovea")
    return width


def _draw_array(
    axes: Any, patient: Patient, places: np.ndarray, diameters: np.ndarray, named: np.ndarray
) -> None:
    layout, product = patient.layout, patient.implant.product
    returns = np.isin(layout.names, product.returns if product else ())
    kinds = [
        (layout.alive & ~named, "#f0a58f", "electrode"),
        (layout.alive & named, "C3", "electrode" if named.all() else "named electrode"),
        (returns, "C2", "return"),
        (~layout.alive & ~returns, "0.6", "dead"),
    ]
    for chosen, colour, label in kinds:
        if not chosen.any():
            continue
        sizes = diameters[chosen]
        where = {"offsets": places[chosen], "offset_transform": axes.transData}
        axes.add_collection(
            EllipseCollection(sizes, sizes, [0], units="xy", facecolors=colour, zorder=3, **where)
        )
        if label == "dead":
            axes.plot(*places[chosen].T, "kx", markersize=5, zorder=4, label=label)
        else:
            axes.plot([], [], "o", color=colour, label=label)
    for at in np.flatnonzero(named):
        axes.annotate(
            shortened(str(layout.names[at])),
            places[at] + [0, diameters[at] / 2],
            (0, 1),
            textcoords="offset points",
            size=6.5,
            ha="center",
            va="bottom",
            zorder=5,
            path_effects=[withStroke(linewidth=2, foreground="white")],
        )


def _with_room_for_names(names: np.ndarray, places: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Which electrodes to name, beginning with those in `first`. The view's width is 1."""
    room = max(NAME_ROOM, LETTER_ROOM * max(len(shortened(str(name))) for name in names))
    room *= THINNING if len(names) > MOST_NAMED else 1
    named, free = np.zeros(len(names), bool), np.ones(len(names), bool)
    for at in np.argsort(~first, kind="stable"):
        if free[at]:
            named[at] = True
            free &= np.hypot(*(places - places[at]).T) >= room
    return named


def _draw_axons(axes: Any, patient: Patient, constants: AxonMapConstants) -> None:
    from retina_cli.prosthesis.phosphenes.axon_map.anatomy import build_model

    # The bundles do not depend on the resolution.
    model = build_model(patient.layout, constants, resolution=8)
    bundles = model.grow_axon_bundles(n_bundles=BUNDLES, prune=False)
    lines = LineCollection(bundles, colors="0.8", linewidths=0.6, zorder=1, label="axons")
    axes.add_collection(lines, autolim=False)
