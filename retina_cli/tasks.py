"""The two things that retina does, behind one protocol, and the one place that finds a model's.

A task hands typed options to its domain's functions. It imports them when they are called, so
that this module is instant to import.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from retina_cli.core.errors import UsageError, unknown
from retina_cli.core.reporting.columns import COMMON, Columns, Score
from retina_cli.ganglion import models
from retina_cli.ganglion.evaluation import columns as cell_columns
from retina_cli.prosthesis import encoders
from retina_cli.prosthesis.evaluation import columns as encoder_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from retina_cli.core.reporting.pages import Pages
    from retina_cli.core.reporting.records import Record
    from retina_cli.core.storage.manifests import Store
    from retina_cli.core.storage.runs import Run
    from retina_cli.core.training.onnx import Exportable
    from retina_cli.core.training.plans import Plan, Recipe
    from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
    from retina_cli.ganglion.runs import CellRun
    from retina_cli.options import ScoringOptions, TrainingInputs, TrainingOptions
    from retina_cli.prosthesis.evaluation.shared_targets import SharedTargets
    from retina_cli.prosthesis.inference.trained import Encoding
    from retina_cli.prosthesis.runs import EncoderRun


class Task[TaskRun: "Run"](Protocol):
    """What commands and studies can ask of a domain."""

    title: ClassVar[str]
    models: ClassVar[Collection[str]]
    columns: ClassVar[Columns]
    validation: ClassVar[Score]
    """The score by which a sweep chooses, which compares across the task's models."""
    scoring_options: ClassVar[Collection[str]]
    """The fields of `ScoringOptions` that measuring uses."""
    figures: ClassVar[Mapping[str, Collection[str]]]
    """Each figure's name, and the fields that it uses."""

    def plan(self, recipe: Recipe, inputs: TrainingInputs) -> Plan:
        """Check a request to train, and refuse any input that the model would not use."""

    def load(self, store: Store) -> TaskRun: ...

    def evaluate(self, runs: Sequence[TaskRun], options: ScoringOptions) -> Iterator[Record]: ...

    def robustness(self, runs: Sequence[TaskRun], options: ScoringOptions) -> Iterator[Record]: ...

    def timing(self, runs: Sequence[TaskRun], options: ScoringOptions) -> Iterator[Record]: ...

    def draw(self, kind: str, runs: Sequence[TaskRun], options: ScoringOptions) -> Figure: ...

    def report(
        self, runs: Sequence[TaskRun], options: ScoringOptions
    ) -> Iterator[tuple[str, Figure] | Pages]:
        """The figures of an HTML report with their captions, and any sets of pages."""

    def exportable(self, run: TaskRun, session: str | None) -> Exportable: ...


class EncoderTask(Task["EncoderRun"]):
    title = "Stimulus encoders"
    models = encoders.MODELS
    columns = encoder_columns.COLUMNS
    validation = encoder_columns.VALIDATION_MSE
    scoring_options = (
        *("targets", "limit", "refine", "exact", "optimum", "baseline"),
        *("patient", "resolution", "field"),
    )
    figures: ClassVar = {
        "implant": ("patient",),
        "pairs": ("patient",),
        "gallery": ("targets", "refine", "exact"),
        "likelihood": ("targets",),
    }

    def plan(self, recipe: Recipe, inputs: TrainingInputs) -> Plan:
        if len(inputs.data) > 1:
            raise UsageError(f"{recipe.model} learns from one store of pairs. Give --data once.")
        from retina_cli.prosthesis.training import plan

        return plan(
            recipe,
            data=inputs.data[0] if inputs.data else None,
            patient=inputs.patient,
            resolution=inputs.resolution,
            targets=inputs.targets,
            start_from=inputs.start_from,
        )

    def load(self, store: Store) -> EncoderRun:
        from retina_cli.prosthesis.runs import EncoderRun

        return EncoderRun(store)

    def evaluate(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.prosthesis.evaluation.records import evaluate

        if options.optimum and options.patient is not None:
            raise UsageError(
                "--optimum is for a run's own patient. Train a run for the other, and score that."
            )
        how, groups = self._encoding(runs, options), self._groups(runs, options)
        return evaluate(groups, how=how, optimum=options.optimum, baseline=options.baseline)

    def robustness(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.prosthesis.evaluation.records import robustness

        return robustness(self._groups(runs, options), seed=options.seed)

    def timing(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.prosthesis.evaluation.records import timing

        return timing(self._groups(runs, options))

    def acuity(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.prosthesis.evaluation.acuity.records import acuity
        from retina_cli.prosthesis.inference.trained import TrainedEncoder

        how = self._encoding(runs, options)
        for run in runs:
            yield acuity(TrainedEncoder(run, options.device), how, options.noise, options.seed)

    def draw(self, kind: str, runs: Sequence[EncoderRun], options: ScoringOptions) -> Figure:
        from retina_cli.prosthesis.evaluation.figures import encoders, implant

        if kind == "gallery":
            return encoders.gallery(
                runs, options.targets, self._encoding(runs, options), options.device
            )
        if kind == "likelihood":
            return encoders.likelihood(runs, options.targets)
        draw = {"implant": implant.implant, "pairs": encoders.pairs}[kind]
        return draw(implant.patient_shown(runs, options.patient))

    def report(
        self, runs: Sequence[EncoderRun], options: ScoringOptions
    ) -> Iterator[tuple[str, Figure]]:
        from retina_cli.prosthesis.evaluation.figures.encoders import for_report

        return for_report(runs, options.targets, options.device)

    def exportable(self, run: EncoderRun, session: str | None) -> Exportable:
        if session is not None:
            raise UsageError(f"--session does not apply to {run.model} runs.")
        from retina_cli.prosthesis.inference.exporting import exportable

        return exportable(run)

    def _groups(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> list[SharedTargets]:
        from retina_cli.prosthesis.evaluation.shared_targets import SharedTargets

        return SharedTargets.for_runs(
            runs,
            options.targets,
            options.limit,
            options.device,
            patient=options.patient,
            resolution=options.resolution,
            field=options.field,
        )

    def _encoding(self, runs: Sequence[EncoderRun], options: ScoringOptions) -> Encoding:
        from retina_cli.prosthesis.inference.trained import Encoding

        if options.exact and not options.refine and all(run.model != "solver" for run in runs):
            raise UsageError("--exact has no effect without --refine or a solver run.")
        return Encoding(refine=options.refine, exact=options.exact)


class CellTask(Task["CellRun"]):
    title = "Ganglion-cell models"
    models = models.MODELS
    columns = cell_columns.COLUMNS
    validation = cell_columns.VALIDATION_R
    scoring_options = ("data", "session", "split", "per_cell")
    figures: ClassVar = dict.fromkeys(
        ("traces", "seeds", "noise", "scarcity", "mosaic", "cells"), ("data", "session")
    )

    def plan(self, recipe: Recipe, inputs: TrainingInputs) -> Plan:
        inputs.refuse_all_but(("data", "start_from"), f"{recipe.model}, which is a cell model")
        from retina_cli.ganglion.training.planning import plan

        return plan(recipe, data=inputs.data, start_from=inputs.start_from)

    def load(self, store: Store) -> CellRun:
        from retina_cli.ganglion.runs import CellRun

        return CellRun(store)

    def evaluate(self, runs: Sequence[CellRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.ganglion.evaluation.records import evaluate

        return evaluate(self._frames(runs, options), per_cell=options.per_cell)

    def robustness(self, runs: Sequence[CellRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.ganglion.evaluation.records import robustness

        return robustness(self._frames(runs, options), seed=options.seed)

    def timing(self, runs: Sequence[CellRun], options: ScoringOptions) -> Iterator[Record]:
        from retina_cli.ganglion.evaluation.records import timing

        return timing(self._frames(runs, options))

    def draw(self, kind: str, runs: Sequence[CellRun], options: ScoringOptions) -> Figure:
        from retina_cli.ganglion.analysis.sources import FieldSource
        from retina_cli.ganglion.evaluation.figures import of_fields, scores, traces
        from retina_cli.ganglion.inference.trained import TrainedModel

        runs = [run.select(options.session, options.data) for run in runs]
        if kind not in ("seeds", "noise"):
            for run in runs:
                run.only_session()
        if kind in ("mosaic", "cells"):
            model = TrainedModel(runs[0], options.device)
            return of_fields.draw_fields(kind, FieldSource(model.recording(options.data), model))
        of_all = {
            "traces": traces.traces,
            "seeds": scores.seeds,
            "noise": scores.noise,
            "scarcity": scores.scarcity,
        }
        return of_all[kind](runs, options.data, options.device)

    def report(
        self, runs: Sequence[CellRun], options: ScoringOptions
    ) -> Iterator[tuple[str, Figure] | Pages]:
        from retina_cli.ganglion.evaluation.figures.report import for_report

        return for_report(runs, options.data, options.device)

    def exportable(self, run: CellRun, session: str | None) -> Exportable:
        from retina_cli.ganglion.inference.exporting import exportable

        return exportable(run.select(session))

    def _frames(self, runs: Sequence[CellRun], options: ScoringOptions) -> list[ScoredFrames]:
        from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames

        runs = [run.select(options.session) for run in runs]
        return ScoredFrames.for_runs(runs, options.data, options.device, options.split)


ENCODERS = EncoderTask()
TASKS: tuple[Task[Any], ...] = (ENCODERS, CellTask())
MODELS = [name for task in TASKS for name in task.models]
# Cell models come first, so that r leads the scores that both tasks have.
COLUMNS = CellTask.columns + EncoderTask.columns + COMMON


def task_of(model: str) -> Task[Any]:
    for task in TASKS:
        if model in task.models:
            return task
    raise UsageError(unknown("model", model, MODELS))


def plan(options: TrainingOptions) -> Plan:
    task = task_of(options.model)
    from retina_cli.core.training.plans import Recipe

    recipe = Recipe(options.model, options.preset, options.seed, options.changes)
    return task.plan(recipe, options.inputs)


def open_runs(paths: Iterable[Path]) -> list[Run]:
    """A sweep or a plain folder stands for the runs in it. No path means `runs/`."""
    from retina_cli.core.storage.runs import find_runs

    return [load_run(store) for store in find_runs(paths)]


def load_run(store: Store) -> Run:
    from retina_cli.core.storage.runs import model_of

    return task_of(model_of(store)).load(store)


def by_task(runs: Sequence[Run]) -> dict[Task[Any], list[Run]]:
    """Runs in the order of the registries, which is that of the papers' tables."""
    groups: dict[Task[Any], list[Run]] = {}
    for run in sorted(runs, key=lambda run: MODELS.index(run.model)):
        groups.setdefault(task_of(run.model), []).append(run)
    return groups
