"""Running a sweep, and its records. Only validation scores are ever looked at."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from retina_cli import domains
from retina_cli.core.errors import RetinaError, require_extra
from retina_cli.core.reporting.progress import log
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.outputs import replace_bytes
from retina_cli.core.storage.runs import Run
from retina_cli.core.storage.stores import Store, write_store
from retina_cli.core.training.cluster import run_tasks
from retina_cli.core.training.devices import choose_device
from retina_cli.studies.spaces import Sweep
from retina_cli.studies.trials import Trial, fail, read_trials, run_trial, study_of

CHOICES_TO_TRY = 20
INPUTS = ("data", "split", "patient", "targets", "from")


def run_sweep(
    sweep: Sweep,
    output: Path,
    *,
    scheduler: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Path:
    require_extra("sweep", "optuna")
    if not scheduler:
        choose_device(device)

    def fill(draft: Store) -> None:
        folder, clock = draft.path, draft.scratch / "seconds"
        started = time.monotonic() - (float(clock.read_bytes()) if clock.exists() else 0)

        def tasks() -> Iterator[Callable[[], Trial]]:
            known = read_trials(folder)
            task = partial(
                run_trial, sweep=sweep, folder=folder, working_folder=Path.cwd(), device=device
            )
            yield from (partial(task, trial) for trial in known if trial.status == "running")
            for number in range(len(known), sweep.most_trials):
                if sweep.minutes and time.monotonic() - started > 60 * sweep.minutes:
                    return
                trial = Trial(number, _choose(sweep, read_trials(folder), number))
                trial.save(folder)
                yield partial(task, trial)

        def killed(task: Any) -> Trial:
            return fail(
                task.args[0], sweep, folder, "It killed its workers, most likely for memory."
            )

        for trial in run_tasks(tasks(), scheduler, folder, when_killed=killed):
            replace_bytes(clock, str(time.monotonic() - started).encode())
            log(f"Trial {trial.number} {trial.status}: {trial.choice} {trial.error}".strip())

    settings = {"sweep": sweep.model_dump(mode="json"), "inputs": _inputs(sweep)}
    return write_store(output, "sweep", settings, fill, force).path


def _choose(sweep: Sweep, trials: list[Trial], number: int) -> dict[str, Any]:
    if sweep.grid:
        return sweep.grid_points()[number]
    return study_of(sweep, trials, seed=number).ask(sweep.distributions()).params


def _inputs(sweep: Sweep) -> dict[str, Any]:
    """What the trials read, by content. If no trial can even be planned, the file is at fault."""
    models = (sweep.grid or sweep.space).get("model")
    if isinstance(models, list) and len({domains.domain_of(str(model)) for model in models}) > 1:
        raise RetinaError(
            "A sweep cannot mix encoders and ganglion-cell models: their scores differ."
        )
    failures = []
    for number in range(min(CHOICES_TO_TRY, sweep.most_trials)):
        try:
            settings = domains.plan(
                seed=sweep.seeds[0], **sweep.request(_choose(sweep, [], number))
            ).settings
        except RetinaError as error:
            failures.append(error)
        else:
            return {name: settings.get(name) for name in INPUTS}
    raise failures[0]


def open_sweep(path: Path) -> tuple[Sweep, list[Trial]]:
    store = Store.open(path, "sweep", "Make one with `retina sweep`.")
    return Sweep(**store.settings["sweep"]), read_trials(path)


def sweep_records(path: Path) -> Iterator[Record]:
    """One record for each run, and for each failed trial. The best finished trial comes first."""
    sweep, trials = open_sweep(path)
    for trial in sorted(
        trials,
        key=lambda trial: (trial.status != "finished", trial.value is None, -(trial.value or 0)),
    ):
        labels = {"trial": trial.number, "status": trial.status} | trial.choice
        runs = [
            Run.load(folder)
            for seed in sweep.seeds
            if (folder := trial.run_path(path, seed)).exists()
        ]
        if trial.status == "failed":
            heading = dict.fromkeys(("run", "model", "data", "seed", "params")) | {
                "model": sweep.request(trial.choice)["model"]
            }
            score = "val_r" if heading["model"] in domains.DOMAINS["ganglion"] else "val_mse"
            yield heading | labels | {score: None, "error": trial.error}
            continue
        for run in runs:
            scores = {
                name: value for name, value in run.facts["best"].items() if name.startswith("val_")
            }
            yield (
                run.record(run.facts["data"])
                | labels
                | scores
                | {"train_seconds": run.facts["train_seconds"]}
            )
