"""One trial of a sweep: its small file of record, and the training of its runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from retina_cli import tasks
from retina_cli.core.errors import Damaged, RetinaError, Unavailable, reading, system_failures
from retina_cli.core.settings import Settings
from retina_cli.core.storage.files import digest, replace_bytes
from retina_cli.core.storage.manifests import draft_of
from retina_cli.core.storage.runs import RUN, Run, open_run
from retina_cli.core.storage.stores import differences, remove_store
from retina_cli.studies.spaces import Sweep, Value

if TYPE_CHECKING:
    from retina_cli.core.training.plans import Plan

TRIALS_BEFORE_PRUNING = 3


class Trial(Settings):
    number: int
    choice: dict[str, Value]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    value: float | None = None
    """The validation score over its seeds, signed so that higher is better."""
    curve: list[float] = Field(default_factory=list)
    """The first seed's value after each epoch."""
    validated_on: str = ""
    error: str = ""
    planned: str = ""
    """For a failed trial, a digest of what it would have trained, if it got that far."""

    def run_path(self, folder: Path, seed: int) -> Path:
        return folder / f"trial-{self.number:03}-seed{seed}"

    def runs(self, sweep: Sweep, folder: Path) -> list[Path]:
        return [path for seed in sweep.seeds if (path := self.run_path(folder, seed)).exists()]

    def save(self, folder: Path) -> "Trial":
        (folder / "trials").mkdir(exist_ok=True)
        replace_bytes(folder / "trials" / f"{self.number:06}.json", self.model_dump_json().encode())
        return self

    def restart(self, sweep: Sweep, folder: Path) -> None:
        Trial(number=self.number, choice=self.choice).save(folder)
        for path in self.runs(sweep, folder):
            remove_store(path, RUN)


def trial_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("trials/" + "[0-9]" * 6 + ".json"))


def read_trial(path: Path) -> Trial:
    with reading(path, "a trial"):
        return Trial.parse(json.loads(path.read_bytes()), f"{path} is damaged", Damaged)


def read_trials(folder: Path) -> list[Trial]:
    return list(map(read_trial, trial_files(folder)))


@system_failures()
def plan_trial(trial: Trial, sweep: Sweep, seed: int) -> "Plan":
    return tasks.plan(sweep.options(trial.choice, seed))


def changes_since(trial: Trial, sweep: Sweep, folder: Path) -> list[str] | None:
    """None if the trial would come out as it did. Otherwise, how its runs' inputs have changed,
    which is nothing if it made no run and only what stopped it has."""
    try:
        plan = plan_trial(trial, sweep, sweep.seeds[0])
    except RetinaError as error:
        return [str(error)] if trial.runs(sweep, folder) else None
    for seed in sweep.seeds:
        if (path := trial.run_path(folder, seed)).exists():
            try:
                (store := open_run(path)).check(verify=True)
            except RetinaError:
                return []
            settings = plan.settings.model_copy(update={"seed": seed})
            if changes := differences(store, plan.run_type.kind, settings):
                return [f"in trial {trial.number}, {change}" for change in changes]
    if trial.status == "running" or trial.runs(sweep, folder):
        return None
    return None if trial.planned == _digest(plan) else []


def _digest(plan: "Plan") -> str:
    return digest(plan.settings.model_dump(mode="json", exclude={"seed"}))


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


def run_trial(trial: Trial, sweep: Sweep, folder: Path, device: str) -> Trial:
    """Train a run for each seed. Whatever goes wrong inside it fails this trial alone."""
    try:
        return _train(trial, sweep, folder, device).save(folder)
    except OSError, Unavailable:
        raise  # A full disk is no fault of the trial, which a repeat will resume.
    except Exception as error:
        reason = str(error) if isinstance(error, RetinaError) else repr(error)
        return fail(trial, sweep, folder, reason)


def fail(trial: Trial, sweep: Sweep, folder: Path, reason: str) -> Trial:
    for seed in sweep.seeds:
        remove_store(draft_of(trial.run_path(folder, seed)), RUN)
    try:
        planned = _digest(plan_trial(trial, sweep, sweep.seeds[0]))
    except RetinaError:
        planned = ""
    error = reason.replace(f"{folder}/", "")[:300]
    failed = {"status": "failed", "error": error, "planned": planned}
    return trial.model_copy(update=failed).save(folder)


def _train(trial: Trial, sweep: Sweep, folder: Path, device: str) -> Trial:
    from retina_cli.core.training.plans import execute

    merit = tasks.task_of(sweep.models()[0]).validation.merit

    def hopeless(scores: dict[str, float]) -> bool:
        rivals = [
            each for each in read_trials(folder) if each.validated_on == plan.settings.validated_on
        ]
        judged = study_of(sweep, rivals).ask()
        judged.report(merit(scores), int(scores["epoch"]))
        return judged.should_prune()

    prunes = bool(sweep.space) if sweep.prune is None else sweep.prune
    runs: list[Run] = []
    for seed in sweep.seeds:
        plan, judge = plan_trial(trial, sweep, seed), hopeless if prunes and not runs else None
        runs.append(execute(plan, trial.run_path(folder, seed), True, device, judge))
        if runs[-1].facts.status == "pruned":
            break
    return Trial(
        number=trial.number,
        choice=trial.choice,
        status="pruned" if runs[-1].facts.status == "pruned" else "finished",
        value=fmean(merit(run.facts.best) for run in runs),
        curve=[merit(row) for row in runs[0].history().to_dict("records")],
        validated_on=plan.settings.validated_on,
    )
