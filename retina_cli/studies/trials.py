"""One trial of a sweep: its small file of record, and the training of its runs."""

import json
import shutil
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from retina_cli.core.errors import RetinaError, Unavailable
from retina_cli.core.storage.outputs import replace_bytes
from retina_cli.core.storage.runs import Run
from retina_cli.core.storage.stores import draft_of
from retina_cli.studies.spaces import Sweep

TRIALS_BEFORE_PRUNING = 3


@dataclass
class Trial:
    number: int
    choice: dict[str, Any]
    status: str = "running"
    """Then 'finished', 'pruned' or 'failed'."""
    value: float | None = None
    curve: list[float] = field(default_factory=list)
    """The first seed's `objective` after each epoch."""
    error: str = ""

    def run_path(self, folder: Path, seed: int) -> Path:
        return folder / f"trial-{self.number:03}-seed{seed}"

    def save(self, folder: Path) -> None:
        (folder / "trials").mkdir(exist_ok=True)
        replace_bytes(
            folder / "trials" / f"{self.number:06}.json", json.dumps(asdict(self)).encode()
        )


def read_trials(folder: Path) -> list[Trial]:
    return [
        Trial(**json.loads(path.read_bytes())) for path in sorted(folder.glob("trials/[0-9]*.json"))
    ]


def objective(scores: dict[str, float]) -> float:
    """Higher is better. Unlike a loss, it compares across models."""
    return scores["val_r"] if "val_r" in scores else -scores["val_mse"]


def study_of(sweep: Sweep, trials: Sequence[Trial], seed: int = 0) -> Any:
    """An Optuna study that knows the ended trials. Their files are the only storage."""
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING),
    )
    states = {
        "finished": TrialState.COMPLETE,
        "pruned": TrialState.PRUNED,
        "failed": TrialState.FAIL,
    }
    distributions = sweep.distributions()
    study.add_trials(
        create_trial(
            state=states[trial.status],
            value=trial.value,
            params=trial.choice,
            distributions=distributions,
            intermediate_values=dict(enumerate(trial.curve, 1)),
        )
        for trial in trials
        if trial.status in states
    )
    return study


def run_trial(trial: Trial, sweep: Sweep, folder: Path, working_folder: Path, device: str) -> Trial:
    """Train a run for each seed. Whatever goes wrong inside it fails this trial alone."""
    try:
        with chdir(working_folder):
            _train(trial, sweep, folder, device)
    except (OSError, Unavailable):
        raise  # A full disk is no fault of the trial, which a repeat will resume.
    except Exception as error:
        return fail(
            trial, sweep, folder, str(error) if isinstance(error, RetinaError) else repr(error)
        )
    trial.save(folder)
    return trial


def fail(trial: Trial, sweep: Sweep, folder: Path, reason: str) -> Trial:
    trial.status, trial.value, trial.error = "failed", None, reason.replace(f"{folder}/", "")[:300]
    for seed in sweep.seeds:
        shutil.rmtree(draft_of(trial.run_path(folder, seed)), ignore_errors=True)
    trial.save(folder)
    return trial


def _train(trial: Trial, sweep: Sweep, folder: Path, device: str) -> None:
    from retina_cli import domains
    from retina_cli.core.training.plans import execute

    def hopeless(scores: dict[str, float]) -> bool:
        judged = study_of(sweep, read_trials(folder)).ask()
        judged.report(objective(scores), int(scores["epoch"]))
        return judged.should_prune()

    prunes = bool(sweep.space) if sweep.prune is None else sweep.prune
    runs: list[Run] = []
    trial.status = "finished"
    for seed in sweep.seeds:
        plan = domains.plan(seed=seed, **sweep.request(trial.choice))
        runs.append(
            execute(
                plan,
                trial.run_path(folder, seed),
                False,
                device,
                hopeless if prunes and not runs else None,
            )
        )
        if runs[-1].facts["status"] == "pruned":
            trial.status = "pruned"
            break
    trial.value = fmean(objective(run.facts["best"]) for run in runs)
    trial.curve = [objective(row) for row in runs[0].history().to_dict("records")]
