"""Training one run, or one for each of several seeds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retina_cli import tasks
from retina_cli.core.errors import RetinaError, UsageError, system_failures
from retina_cli.core.settings import Scalar
from retina_cli.core.storage.runs import RUNS
from retina_cli.core.storage.stores import check_output
from retina_cli.core.training.cluster import run_tasks
from retina_cli.options import TrainingOptions

if TYPE_CHECKING:
    import numpy as np

    from retina_cli.prosthesis.patient.description import Patient


def train(
    model: str,
    output: Path | str | None = None,
    *,
    data: os.PathLike[str] | str | Sequence[os.PathLike[str] | str] | None = None,
    start_from: Path | str | None = None,
    patient: "Patient | Path | str | None" = None,
    resolution: int | None = None,
    targets: "np.ndarray | Path | str | None" = None,
    exact: bool | None = None,
    preset: str = "quick",
    seed: int = 0,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    head_lr: float | None = None,
    loss: str | None = None,
    history: int | None = None,
    hidden: int | None = None,
    latent: int | None = None,
    subsequences: int | None = None,
    overlap: int | None = None,
    blocks: int | None = None,
    direction: str | None = None,
    train_minutes: float | None = None,
    force: bool = False,
    device: str = "auto",
    **model_options: Scalar,
) -> Path:
    """Train a model, resume its training or find it finished, and return the run's folder.

    An argument left at None takes the preset's value. One that the model has no use for is refused.

    Arguments:
        model: An encoder (down, linear, nn, inn, cinn, cinn-tuned, e2e, solver) or a cell model
            (ln, convnet, lstm, ltc, cfc, subunit).
        output: The run's folder. Default: runs/MODEL.
        data: Pairs, a recording, or a list of recordings to fit together. Default: the one in
            data/.
        start_from: The run whose core to keep, or the cINN to tune.
        patient: Encoders: a `Patient`, a patient file, or "paper". Default: that of the pairs.
        resolution: Encoders: pixels along each side of the field.
        targets: Encoders: "mnist-5k", "mnist", "shapes", a folder, a file, or an (N, H, W) array.
        exact: e2e, solver and cinn-tuned: allow for no faults, and no doubt about the patient.
        preset: "quick" is sized for a laptop, and "paper" is as published.
        seed: For everything random.
        epochs, steps, minutes: The length of training, which ends at the first that it reaches.
        batch_size: Items in a step.
        lr, head_lr: The learning rate, and for cell models the one outside the core.
        loss: e2e: "mse" or "legibility". Cell models: "poisson", "gaussian", "mse" or "mae".
        history: Cell models: frames in a window.
        hidden: The width of the hidden layers or state.
        latent, subsequences, overlap: lstm, ltc and cfc: the width of the encoder's output, and the
            multi-scale variant's parts and the frames that they share.
        blocks: inn, cinn and e2e: how many.
        direction: inn: "percept-to-stimulus" or "stimulus-to-percept".
        train_minutes: Cell models: use only this much of the recording.
        force: Replace a run that was made with other settings.
        device: "auto", "cpu" or "cuda".
        model_options: Any other option of the model, as `--set` takes them, such as `ridge=0.1`.

    Example:
        >>> import numpy as np
        >>> pictures = np.random.default_rng(0).random((20, 30, 40))
        >>> print(train("e2e", targets=pictures, resolution=9, steps=5, hidden=8))
        runs/e2e
    """
    named = dict(locals())
    for name in ("output", "force", "device", "model_options"):
        del named[name]
    options = TrainingOptions.from_names(without_none(named), model_options)
    return train_run(options, Path(output or RUNS / model), force, device)


def without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@system_failures()
def train_run(options: TrainingOptions, output: Path, force: bool, device: str) -> Path:
    tasks.task_of(options.model)
    check_output(output, force)
    from retina_cli.core.training.plans import execute

    return execute(tasks.plan(options), output, force, device).path


def train_seeds(
    options: TrainingOptions,
    output: Path | None,
    count: int,
    *,
    scheduler: str | None,
    force: bool,
    device: str,
) -> Iterator[Path]:
    """Runs named OUTPUT-seedN, or OUTPUT for one seed. A failure does not stop the rest."""
    output = output or RUNS / options.model
    if count > 1 and output.name in ("", "-", ".."):
        raise UsageError(
            f"With --seeds, -o gives the start of each run's name, and {output} cannot."
        )
    jobs = (
        partial(
            _attempt,
            TrainingOptions.of(**dict(options) | {"seed": seed}),
            output if count == 1 else output.with_name(f"{output.name}-seed{seed}"),
            force,
            device,
        )
        for seed in range(options.seed, options.seed + count)
    )
    failures = []
    for result in run_tasks(jobs, scheduler, output.parent):
        if isinstance(result, UsageError):
            raise result  # No other seed would fare better.
        if isinstance(result, RetinaError):
            failures.append(result)
        else:
            yield result
    if failures:
        raise failures[0]


def _attempt(
    options: TrainingOptions, output: Path, force: bool, device: str
) -> Path | RetinaError:
    try:
        return train_run(options, output, force, device)
    except RetinaError as error:
        return error
