"""Figures of implants and encoders."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reporting.figures import grid
from retina_cli.core.storage.runs import run_names
from retina_cli.prosthesis.data.pairs import draw_stimuli
from retina_cli.prosthesis.data.targets import DEFAULT, Targets
from retina_cli.prosthesis.evaluation.columns import VALIDATION_MSE
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.patient.simulator import DEFAULT_RESOLUTION, Simulator
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.layout import Layout
from retina_cli.prosthesis.runs import EncoderRun

COLUMNS = 10
# The likelihood figure searches the latents of this many of the worst targets, for so many steps.
WORST, SEARCH_STEPS = 50, 100
MOST_IN_A_REPORT = 8


def patient_shown(runs: Sequence[EncoderRun], source: PatientSource | None) -> Patient:
    """The one patient that the runs and --patient agree on."""
    patients = {run.patient for run in runs} | ({Patient.load(source)} if source else set())
    if len(patients) > 1:
        raise UsageError("This figure shows one patient. Name one run, or give --patient alone.")
    return patients.pop() if patients else Patient.load("paper")


def implant(person: Patient) -> Figure:
    """The electrodes on the axon map, with the outline of the simulated field."""
    from retina_cli.prosthesis.phosphenes.axon_map.anatomy import build_model

    layout, constants = person.layout, person.constants
    # A model that ignores the axons is drawn over the usual ones.
    axons = constants if isinstance(constants, AxonMapConstants) else AxonMapConstants()
    model = build_model(layout, axons, DEFAULT_RESOLUTION)
    figure, ((axes,),) = grid(1, 1, 6.5, 6)
    for bundle in model.grow_axon_bundles(n_bundles=120, prune=False):
        axes.plot(*bundle.T, color="0.75", linewidth=0.7, zorder=1)
    x, y = (
        np.concatenate([a[0], a[:, -1], a[-1, ::-1], a[::-1, 0]])
        for a in (model.grid.ret.x, model.grid.ret.y)
    )
    axes.plot(x, y, color="C0", label="simulated field")
    axes.scatter(*layout.microns[layout.alive].T, s=18, color="C3", zorder=3, label="electrode")
    if not layout.alive.all():
        axes.scatter(
            *layout.microns[~layout.alive].T, marker="x", color="k", zorder=3, label="dead"
        )
    reach = max(5500, 1.1 * np.abs(layout.microns).max(), 1.1 * np.abs([x, y]).max())
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", title=f"{layout.eye} eye")
    axes.set(xlabel="x on the retina (µm)", ylabel="y on the retina (µm)")
    axes.legend(loc="lower left", frameon=True)
    return figure


def gallery(
    runs: Sequence[EncoderRun], targets: ArraySource | None, how: Encoding, device: str
) -> Figure:
    """Figure 7: targets, then each encoder's stimuli (red is negative) and their percepts."""
    encoders = [TrainedEncoder(run, device) for run in runs]
    finest = max(encoders, key=lambda encoder: encoder.resolution)
    shown = _test_targets(targets, finest)[:COLUMNS]
    figure, axes = _bare_grid(1 + 2 * len(runs), len(shown))
    _show_row(axes[0], "target", shown.at(finest.resolution), finest)
    for index, (encoder, name) in enumerate(zip(encoders, run_names(runs), strict=True)):
        stimuli = encoder.encode(shown.at(encoder.resolution), refine=how.refine, exact=how.exact)
        _show_stimuli(axes[1 + 2 * index], f"{name}\nstimulus", stimuli, encoder.patient.layout)
        _show_row(
            axes[2 + 2 * index], f"{name}\npercept", encoder.simulator.simulator(stimuli), encoder
        )
    return figure


def pairs(patient: Patient) -> Figure:
    """Figure 7a: random stimuli and their signed percepts at two resolutions. Red is negative."""
    simulators = [Simulator(patient, resolution) for resolution in (9, 28)]
    stimuli = draw_stimuli(simulators[0], COLUMNS, np.random.default_rng(0))
    figure, axes = _bare_grid(3, COLUMNS)
    _show_stimuli(axes[0], "stimulus", stimuli, simulators[0].layout)
    for panels, simulator in zip(axes[1:], simulators, strict=True):
        top = np.abs(percepts := simulator(stimuli)).max()
        for panel, percept in zip(panels, percepts, strict=True):
            panel.imshow(percept, cmap="RdBu", vmin=-top, vmax=top)
        _label(panels[0], f"{simulator.resolution}x{simulator.resolution}")
    return figure


def _test_targets(source: ArraySource | None, encoder: TrainedEncoder) -> Targets:
    return Targets.load(DEFAULT if source is None else source, "test", encoder.frame())


def _bare_grid(rows: int, columns: int) -> tuple[Figure, Any]:
    figure, axes = grid(rows, columns, max(0.85, 3 / columns), 0.8)
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    return figure, axes


def _show_stimuli(panels: Any, label: str, stimuli: np.ndarray, layout: Layout) -> None:
    top = max(np.percentile(np.abs(stimuli), 99), 1e-9)
    dots = {"s": 1500 / len(layout), "edgecolors": "0.85", "linewidths": 0.3}
    for panel, stimulus in zip(panels, stimuli, strict=True):
        panel.scatter(*layout.degrees.T, c=stimulus, cmap="RdBu", vmin=-top, vmax=top, **dots)
        panel.set_aspect("equal")
        panel.margins(0.08)
    _label(panels[0], label)


def _show_row(panels: Any, label: str, images: np.ndarray, encoder: TrainedEncoder) -> None:
    for panel, image in zip(panels, images, strict=True):
        panel.imshow(image, cmap="gray", vmin=0, vmax=1, aspect=1 / encoder.frame().aspect)
    _label(panels[0], label)


def _label(panel: Any, text: str) -> None:
    panel.set_ylabel(text, rotation=0, ha="right", va="center")


def likelihood(runs: Sequence[EncoderRun], targets: ArraySource | None) -> Figure:
    """Figure 6: a cINN's likelihood against MSE, and the worst after a latent search."""
    flows = ((encoder, encoder.flow) for encoder in map(TrainedEncoder, runs) if encoder.flow)
    encoder, network = next(flows, (None, None))
    if encoder is None or network is None:
        raise RetinaError("This figure needs a cINN. Train one with `retina train --model cinn`.")
    simulator = encoder.simulator.simulator

    def outcome(images: torch.Tensor, steps: int = 0) -> tuple[np.ndarray, np.ndarray]:
        latent = network.search(images, network.origin(images), steps)
        proposed, log_likelihood = network.decode(latent, images)
        errors = (
            (encoder.simulator(network.deliver(proposed, images)) - images)
            .square()
            .mean(dim=(1, 2))
        )
        return log_likelihood.numpy(), errors.numpy()

    pictures = torch.from_numpy(_test_targets(targets, encoder)[:1000].at(encoder.resolution))
    random = torch.from_numpy(simulator(draw_stimuli(simulator, 500, np.random.default_rng(0))))
    figure, ((left, right),) = grid(1, 2, 4.2, 3.4)
    left.scatter(
        *outcome(random[random.flatten(1).abs().amax(dim=1) > 0.1]),
        s=5,
        color="0.6",
        label="random percepts",
    )
    left.scatter(*(before := outcome(pictures)), s=5, color="C0", label="targets")
    worst = np.argsort(before[1])[-WORST:]
    start, end = (before[0][worst], before[1][worst]), outcome(pictures[worst], SEARCH_STEPS)
    right.plot([start[0], end[0]], [start[1], end[1]], color="0.8", linewidth=0.7, zorder=0)
    right.scatter(*start, s=12, label="z = 0")
    right.scatter(*end, s=12, label="after searching z")
    left.set(yscale="log", title=f"{encoder.run.path.name} at z = 0")
    left.yaxis.set_major_formatter("{x:g}")
    right.set_title(f"The {len(worst)} worst targets")
    for panel in (left, right):
        panel.set(xlabel="log-likelihood of the stimulus", ylabel="MSE")
        panel.legend()
    return figure


def for_report(
    runs: Sequence[EncoderRun], targets: ArraySource | None, device: str
) -> Iterator[tuple[str, Figure]]:
    best = sorted(runs, key=lambda run: run.facts.best.get(VALIDATION_MSE.name, np.inf))
    best = best[:MOST_IN_A_REPORT]
    chosen = f", for the {len(best)} runs that are best on validation" * (len(best) < len(runs))
    yield (
        f"Targets, stimuli (red is negative) and percepts{chosen}",
        gallery(best, targets, Encoding(), device),
    )
