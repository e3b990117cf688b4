"""Figures of stimuli, their percepts and their likelihood."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reporting.figures import grid, shortened
from retina_cli.core.storage.runs import run_names
from retina_cli.prosthesis.data.pairs import draw_stimuli
from retina_cli.prosthesis.data.targets import DEFAULT, Targets
from retina_cli.prosthesis.evaluation.columns import VALIDATION_MSE
from retina_cli.prosthesis.evaluation.figures.panels import (
    BRIGHTNESS,
    Row,
    draw_rows,
    stimulus_rows,
)
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.expected_error import mse_of_each
from retina_cli.prosthesis.patient.sampling import fine_resolution
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.runs import EncoderRun

COLUMNS = 10
# Percepts are drawn with at least so many pixels a side, whatever a run's resolution.
LEAST_RESOLUTION = 96
# The likelihood figure searches the latents of this many of the worst targets, for so many steps.
WORST, SEARCH_STEPS = 50, 100
MOST_IN_A_REPORT = 8


def gallery(
    runs: Sequence[EncoderRun], targets: ArraySource | None, how: Encoding, device: str
) -> Figure:
    """Figure 7: the targets on each field, then its encoders' stimuli and their percepts."""
    by_field: dict[bytes, list[tuple[str, TrainedEncoder]]] = {}
    for run, name in zip(runs, run_names(runs), strict=True):
        named = shortened(name) + "\n", TrainedEncoder(run, device)
        by_field.setdefault(run.patient.layout.field.tobytes(), []).append(named)
    rows = []
    for group in by_field.values():
        finest = max((encoder for _, encoder in group), key=lambda encoder: encoder.resolution)
        shown = _test_targets(targets, finest)[:COLUMNS]
        rows.append(Row("target", BRIGHTNESS, shown.at(finest.resolution), finest.patient))
        for name, encoder in group:
            pictures = shown.at(encoder.resolution)
            stimuli = encoder.encode(pictures, refine=how.refine, exact=how.exact)
            rows += _stimuli_and_percepts(name, stimuli, encoder.patient)
    return draw_rows(rows)


def pairs(patient: Patient) -> Figure:
    """Figure 7a: random stimuli and their percepts."""
    stimuli = draw_stimuli(Simulator(patient), COLUMNS, np.random.default_rng(0))
    return draw_rows(_stimuli_and_percepts("", stimuli, patient))


def _stimuli_and_percepts(name: str, stimuli: np.ndarray, patient: Patient) -> list[Row]:
    simulator = Simulator(patient, fine_resolution(patient, LEAST_RESOLUTION))
    percepts = Row(f"{name}percept", BRIGHTNESS, simulator(stimuli) / patient.white, patient)
    return [*stimulus_rows(name, stimuli, patient), percepts]


def _test_targets(source: ArraySource | None, encoder: TrainedEncoder) -> Targets:
    return Targets.load(DEFAULT if source is None else source, "test", encoder.frame())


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
        errors = mse_of_each(encoder.simulator.seen(network.deliver(proposed, images)), images)
        return log_likelihood.numpy(), errors.numpy()

    pictures = torch.from_numpy(_test_targets(targets, encoder)[:1000].at(encoder.resolution))
    random = encoder.simulator.seen(
        torch.from_numpy(draw_stimuli(simulator, 500, np.random.default_rng(0)))
    )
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
        panel.set(
            xlabel="log-likelihood of the stimulus (nats)", ylabel="MSE of the percept (white = 1)"
        )
        panel.legend()
    return figure


def for_report(
    runs: Sequence[EncoderRun], targets: ArraySource | None, device: str
) -> Iterator[tuple[str, Figure]]:
    best = sorted(runs, key=lambda run: run.facts.best.get(VALIDATION_MSE.name, np.inf))
    best = best[:MOST_IN_A_REPORT]
    chosen = f", for the {len(best)} runs that are best on validation" * (len(best) < len(runs))
    yield (
        f"Targets, stimuli and percepts{chosen}",
        gallery(best, targets, Encoding(), device),
    )
