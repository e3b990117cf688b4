"""Training one run, or one for each of several seeds."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

from retina_cli import domains
from retina_cli.core.errors import RetinaError
from retina_cli.core.storage.runs import RUNS
from retina_cli.core.training.cluster import run_tasks
from retina_cli.core.training.plans import execute


def train(
    model: str,
    output: Path | str | None = None,
    *,
    preset: str = "quick",
    seed: int = 0,
    force: bool = False,
    device: str = "auto",
    **options: Any,
) -> Path:
    """Train, resume or find a run. `options` are `retina train`'s, such as `data` and `epochs`."""
    plan = domains.plan(model, preset, seed, **options)
    return execute(plan, Path(output or RUNS / model), force, device).path


def train_seeds(
    model: str, output: Path | None, seeds: Sequence[int], scheduler: str | None, **arguments: Any
) -> Iterator[Path]:
    """Runs named OUTPUT-seedN, or OUTPUT for one seed. A failure does not stop the rest."""
    output = output or RUNS / model
    names = [
        output if len(seeds) == 1 else output.with_name(f"{output.name}-seed{seed}")
        for seed in seeds
    ]
    tasks = (
        partial(_attempt, Path.cwd(), model, name, seed=seed, **arguments)
        for name, seed in zip(names, seeds, strict=True)
    )
    failures = []
    for result in run_tasks(tasks, scheduler, output.parent):
        if isinstance(result, RetinaError):
            failures.append(result)
        else:
            yield result
    if failures:
        raise failures[0]


def _attempt(folder: Path, *arguments: Any, **options: Any) -> Path | RetinaError:
    # A worker must read relative paths as the user meant them.
    with chdir(folder):
        try:
            return train(*arguments, **options)
        except RetinaError as error:
            return error
