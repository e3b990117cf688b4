"""Running a sweep, and its records. Only validation scores are ever looked at."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from retina_cli import tasks
from retina_cli.core.errors import Damaged, RetinaError, require_extra
from retina_cli.core.reporting.labels import option_key
from retina_cli.core.reporting.progress import log
from retina_cli.core.reporting.records import Record
from retina_cli.core.settings import Settings
from retina_cli.core.storage.files import replace_bytes
from retina_cli.core.storage.manifests import PLAIN_MANIFEST, Kind, Store
from retina_cli.core.storage.migrations import Section
from retina_cli.core.storage.runs import RUN, open_run
from retina_cli.core.storage.stores import (
    StoreDraft,
    check_output,
    conflict,
    differences,
    write_store,
)
from retina_cli.core.training.cluster import run_tasks
from retina_cli.core.training.devices import choose_device
from retina_cli.studies.spaces import Sweep, Value
from retina_cli.studies.trials import (
    Trial,
    changes_since,
    fail,
    plan_trial,
    read_trial,
    read_trials,
    run_trial,
    study_of,
    trial_files,
)

# If none of this many trials can even be planned, the sweep's file is at fault.
CHOICES_TO_TRY = 20


def _from_format_1(settings: Section, facts: Section) -> None:
    del settings["inputs"]
    sweep = settings["sweep"]
    varied, fixed = sweep["grid"] or sweep["space"], sweep["fixed"]
    models = set(varied.get("model") or [fixed.get("model", sweep["model"])])
    if models <= {"ln", "subunit"}:
        fixed["first_lag"] = 1
    if models == {"ln"} and "reach" not in varied:
        fixed.setdefault("reach", 3.2)


_TRIAL_RUN = r"trial-\d+-seed\d+(\.partial)?"
SWEEP = Kind(
    name="sweep",
    hint="Make one with `retina sweep`.",
    manifest=PLAIN_MANIFEST,
    files=rf"trials/\d+\.json|{_TRIAL_RUN}/({RUN.files}|{RUN.manifest}|scratch/.*)",
    work=rf"{_TRIAL_RUN}/({RUN.work})",
    migrations={1: _from_format_1},
)


class SweepSettings(Settings):
    """The files that a sweep reads are not named here: each run knows its own, by content."""

    sweep: Sweep


def run_sweep(
    sweep: Sweep,
    output: Path,
    *,
    scheduler: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Path:
    """Run or resume it. Of a finished one, only trials whose inputs have changed are run again."""
    require_extra("sweep", "optuna")
    if not scheduler:
        choose_device(device)
    check_output(output, force)
    settings, inputs = SweepSettings(sweep=sweep), _first_inputs(sweep)

    def stale_trials(folder: Path) -> list[Trial]:
        reviewed = [(trial, changes_since(trial, sweep, folder)) for trial in read_trials(folder)]
        if not force and (changes := [each for _, found in reviewed for each in found or ()]):
            raise conflict(folder, changes)
        return [trial for trial, changes in reviewed if changes is not None]

    def fill(draft: StoreDraft) -> Settings:
        folder = draft.path
        count = _carry_over(Store.peek(output), draft, settings) or sweep.most_trials
        _drop_torn_trials(folder)
        for trial in stale_trials(folder):
            trial.restart(sweep, folder)
        _run_trials(sweep, draft, count, scheduler, device)
        return Settings()

    return write_store(
        output,
        SWEEP,
        settings,
        fill,
        force=force,
        inputs=inputs,
        outdated=lambda old: bool(stale_trials(old.path)),
    )


def _first_inputs(sweep: Sweep) -> list[Path]:
    """What the first trial that can be planned reads."""
    if len({tasks.task_of(model) for model in sweep.models()}) > 1:
        raise RetinaError(
            "A sweep cannot mix encoders and ganglion-cell models: their scores differ."
        )
    failures = []
    for number in range(min(CHOICES_TO_TRY, sweep.most_trials)):
        trial = Trial(number=number, choice=_choose(sweep, [], number))
        try:
            return plan_trial(trial, sweep, sweep.seeds[0]).inputs
        except RetinaError as error:
            failures.append(error)
    raise failures[0]


def _carry_over(old: Store | None, draft: StoreDraft, settings: SweepSettings) -> int:
    """Copy an earlier form of this very sweep into the draft, and say how many trials it had."""
    if old is None or differences(old, SWEEP, settings):
        return 0
    if "earlier" not in draft.whole_pieces():
        for name in old.files.keys() - set(old.damaged(verify=True)):
            (draft.path / name).parent.mkdir(exist_ok=True)
            shutil.copy2(old.path / name, draft.path / name)
        draft.finish_piece("earlier", [])
    return sum(name.startswith("trials/") for name in old.files)


def _drop_torn_trials(folder: Path) -> None:
    for path in trial_files(folder):
        try:
            read_trial(path)
        except Damaged:
            path.unlink()


def _run_trials(
    sweep: Sweep, draft: StoreDraft, count: int, scheduler: str | None, device: str
) -> None:
    folder, clock, started = draft.path, draft.scratch / "seconds", time.monotonic()
    with suppress(FileNotFoundError, ValueError):
        started -= float(clock.read_bytes())

    def jobs() -> Iterator[Callable[[], Trial]]:
        known = {trial.number: trial for trial in read_trials(folder)}
        job = partial(run_trial, sweep=sweep, folder=folder, device=device)
        yield from (partial(job, trial) for trial in known.values() if trial.status == "running")
        for number in (number for number in range(count) if number not in known):
            if sweep.minutes and number and time.monotonic() - started > 60 * sweep.minutes:
                return
            choice = _choose(sweep, read_trials(folder), number)
            yield partial(job, Trial(number=number, choice=choice).save(folder))

    def killed(job: Any) -> Trial:
        return fail(job.args[0], sweep, folder, "It killed its workers, most likely for memory.")

    for trial in run_tasks(jobs(), scheduler, folder, when_killed=killed):
        replace_bytes(clock, str(time.monotonic() - started).encode())
        log(f"Trial {trial.number} {trial.status}: {trial.choice} {trial.error}".strip())


def _choose(sweep: Sweep, trials: list[Trial], number: int) -> dict[str, Value]:
    if sweep.grid:
        return sweep.grid_point(number)
    return study_of(sweep, trials, seed=number).ask(sweep.distributions()).params


def open_sweep(path: Path) -> tuple[Sweep, list[Trial]]:
    store = SWEEP.open(path)
    store.check(
        True, {name: sums for name, sums in store.files.items() if name.startswith("trials/")}
    )
    return store.settings_as(SweepSettings).sweep, read_trials(path)


def sweep_records(path: Path) -> Iterator[Record]:
    """One record for each run, and for each failed trial. The best finished trial comes first."""
    sweep, trials = open_sweep(path)
    score = tasks.task_of(sweep.models()[0]).validation
    trials.sort(
        key=lambda trial: (trial.status != "finished", trial.value is None, -(trial.value or 0))
    )
    for trial in trials:
        choice = {option_key(name): value for name, value in trial.choice.items()}
        labels = {"trial": trial.number, "status": trial.status} | choice
        if trial.status == "failed":
            heading = dict.fromkeys(("run", "model", "data", "seed", "params"))
            yield (
                heading
                | {"model": sweep.models()[0]}
                | labels
                | {score.name: None, "error": trial.error}
            )
            continue
        for run in (tasks.load_run(open_run(folder)) for folder in trial.runs(sweep, path)):
            facts = run.facts
            scores = {name: value for name, value in facts.best.items() if name.startswith("val_")}
            about = {"train_seconds": facts.train_seconds, "scored_on": run.settings.validated_on}
            yield run.record(facts.data, labels | scores | about)
