"""Measuring any mix of runs, each by its own task."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retina_cli import tasks
from retina_cli.core.errors import RetinaError, system_failures
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.manifests import as_path
from retina_cli.core.storage.runs import Run
from retina_cli.options import ScoringOptions
from retina_cli.prosthesis.patient.description import PatientSource
from retina_cli.tasks import Task

if TYPE_CHECKING:
    import numpy as np

# Every task and figure takes these.
ALWAYS_USED = ("seed", "device")


@system_failures()
def evaluate(
    *runs: Path | str,
    targets: "np.ndarray | Path | str | None" = None,
    limit: int | None = None,
    refine: int = 0,
    exact: bool = False,
    optimum: bool = False,
    baseline: bool = False,
    patient: PatientSource | None = None,
    resolution: int | None = None,
    field: Sequence[float] | None = None,
    data: os.PathLike[str] | str | None = None,
    session: str | int | None = None,
    split: str = "test",
    per_cell: bool = False,
    device: str = "auto",
) -> list[Record]:
    """Score runs, and return the records that `retina eval` prints.

    Data that a run has learned from is left out of its score. An argument that none of the runs
    has a use for is refused.

    Arguments:
        runs: Runs, sweeps or folders of runs. Default: all of runs/.
        targets: Encoders: "mnist-5k", "mnist", "shapes", a folder, a file, or an (N, H, W) array.
        limit: Encoders: use only the first so many targets.
        refine: Encoders: improve each stimulus for so many rounds through the simulator.
        exact: Encoders: refine or solve for the stated patient, with no faults or doubt.
        optimum: Encoders: add a record for the best that long optimisation finds.
        baseline: Encoders: add a record for no stimulus at all.
        patient: Encoders: score on this patient, who has the same electrodes and units.
        resolution: Encoders: score at so many pixels along each side of the field.
        field: Encoders: xmin, xmax, ymin and ymax in degrees, on which all runs are ranked.
        data: Cell models: the recording. Default: the one trained on.
        session: Cell models: the name or number of the one to score. Default: each.
        split: Cell models: "test", "val" or "train".
        per_cell: Cell models: one record for each cell.
        device: "auto", "cpu" or "cuda".

    Example:
        >>> from retina_cli import train
        >>> nothing, down = evaluate(train("down", resolution=9), targets="shapes", baseline=True)
        >>> down["model"], down["targets"], down["mse"] < nothing["mse"]
        ('down', 1000, True)
    """
    options = ScoringOptions.of(
        targets=targets,
        limit=limit,
        refine=refine,
        exact=exact,
        patient=patient,
        resolution=resolution,
        field=field,
        optimum=optimum,
        baseline=baseline,
        data=data,
        session=session,
        split=split,
        per_cell=per_cell,
        device=device,
    )
    return list(scores(tasks.open_runs(map(as_path, runs)), options))


@system_failures()
def acuity(
    *runs: Path | str,
    noise: float | None = None,
    refine: int = 0,
    exact: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> list[Record]:
    """Measure encoders' Landolt C acuity, and return the records that `retina acuity` prints.

    The observer is a model. Where there is no threshold, `logmar` is None and `note` says why.

    Arguments:
        runs: Runs, sweeps or folders of runs. Default: the encoders in runs/.
        noise: The standard deviation of perceived brightness over a square the size of the gap,
            with white = 1. Default: 0.1.
        refine, exact: As for `evaluate`.
        seed: For the letters' places, the faults and the noise.
        device: "auto", "cpu" or "cuda".

    Example:
        >>> from retina_cli import Patient, train
        >>> patient = Patient(model="scoreboard", rho_um=250)
        >>> (record,) = acuity(train("down", patient=patient, targets="shapes"))
        >>> abs(record["logmar"] - record["pitch_logmar"]) < 0.3
        True
    """
    options = ScoringOptions.of(noise=noise, refine=refine, exact=exact, seed=seed, device=device)
    return list(acuities(tasks.open_runs(map(as_path, runs)), options))


def acuities(runs: Sequence[Run], options: ScoringOptions) -> Iterator[Record]:
    """Of the encoders among `runs`."""
    encoders: Sequence[Any] = tasks.by_task(runs).get(tasks.ENCODERS, [])
    if not encoders:
        raise RetinaError("Acuity is measured for stimulus encoders, and these runs hold none.")
    return tasks.ENCODERS.acuity(encoders, options)


def scores(
    runs: Sequence[Run], options: ScoringOptions, tabulated: bool = False
) -> Iterator[Record]:
    """A table always has the baseline to read its scores against."""
    for task, group in checked_groups(runs, options).items():
        yield from task.evaluate(group, with_baseline(options) if tabulated else options)


def robustness(runs: Sequence[Run], options: ScoringOptions) -> Iterator[Record]:
    for task, group in checked_groups(runs, options).items():
        yield from task.robustness(group, options)


def timing(runs: Sequence[Run], options: ScoringOptions) -> Iterator[Record]:
    for task, group in checked_groups(runs, options).items():
        yield from task.timing(group, options)


def with_baseline(options: ScoringOptions) -> ScoringOptions:
    return options.model_copy(update={"baseline": True})


def checked_groups(runs: Sequence[Run], options: ScoringOptions) -> dict[Task, list[Run]]:
    """The runs of each task, once every option is known to matter to some of them."""
    groups = tasks.by_task(runs)
    used = [name for task in groups for name in task.scoring_options]
    options.refuse_all_but([*used, *ALWAYS_USED], f"{runs[0].model} runs")
    return groups
