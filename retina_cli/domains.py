"""The one place that finds a model's domain.

Each domain package has the modules `training`, `evaluation`, `figures` and `exporting`, with
functions of the same names. They are imported on use.
"""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.runs import Run, find_runs
from retina_cli.ganglion import models
from retina_cli.prosthesis import encoders

if TYPE_CHECKING:
    from retina_cli.core.training.plans import Plan

DOMAINS = {"prosthesis": encoders.MODELS, "ganglion": models.MODELS}
TITLES = {"prosthesis": "Stimulus encoders", "ganglion": "Ganglion-cell models"}
MODELS = [name for registry in DOMAINS.values() for name in registry]
FIGURES = {
    "implant": "prosthesis",
    "pairs": "prosthesis",
    "gallery": "prosthesis",
    "likelihood": "prosthesis",
    "curves": "core",
    "traces": "ganglion",
    "seeds": "ganglion",
    "noise": "ganglion",
    "scarcity": "ganglion",
    "mosaic": "ganglion",
    "cells": "ganglion",
}


def domain_of(model: str) -> str:
    for domain, registry in DOMAINS.items():
        if model in registry:
            return domain
    raise UsageError(unknown("model", model, MODELS))


def function(domain: str, module: str, name: str) -> Callable[..., Any]:
    rooms = {"evaluation": "evaluation.records", "exporting": "inference.exporting"}
    rooms["figures"] = "reporting.figures" if domain == "core" else "evaluation.figures"
    return getattr(import_module(f"retina_cli.{domain}.{rooms.get(module, module)}"), name)


def by_domain(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Runs in the order of the registries, which is that of the papers' tables."""
    groups: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: domain_of(run.model) and MODELS.index(run.model)):
        groups.setdefault(domain_of(run.model), []).append(run)
    return groups


def accepted(action: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in signature(action).parameters}


def plan(model: str, preset: str = "quick", seed: int = 0, **options: Any) -> "Plan":
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed {seed} must not be negative or past 2^63.")
    return function(domain_of(model), "training", "plan")(model, preset, seed, options)


def measure(name: str, runs: Sequence[Run], **options: Any) -> Iterator[Record]:
    """Records from `evaluate`, `robustness` or `timing`. Each domain takes the options it knows."""
    work = [
        (function(domain, "evaluation", name), group) for domain, group in by_domain(runs).items()
    ]
    _refuse_unused([action for action, _ in work], options, f"{runs[0].model} runs")
    for action, group in work:
        yield from action(group, **accepted(action, options))


def evaluate(*runs: Path | str, **options: Any) -> list[Record]:
    """The records of `retina eval`, which takes the same options."""
    return list(measure("evaluate", find_runs(map(Path, runs)), **options))


def draw(kind: str, runs: Sequence[Run], **options: Any) -> Any:
    """A matplotlib figure, from those of the runs that it can show."""
    if kind not in FIGURES:
        raise UsageError(unknown("figure", kind, [*FIGURES, "trials"]))
    suitable = runs if FIGURES[kind] == "core" else by_domain(runs).get(FIGURES[kind], [])
    if runs and not suitable:
        raise RetinaError(
            f"The {kind} figure shows {TITLES[FIGURES[kind]].lower()}, and these runs hold none."
        )
    action = function(FIGURES[kind], "figures", kind)
    _refuse_unused([action], options, f"the {kind} figure")
    return action(suitable, **accepted(action, options))


def export(run: Run, output: Path, force: bool = False) -> Path:
    from retina_cli.core.training.onnx import write_onnx

    return write_onnx(function(domain_of(run.model), "exporting", "exportable")(run), output, force)


def _refuse_unused(
    actions: Sequence[Callable[..., Any]], options: dict[str, Any], subject: str
) -> None:
    used = {name for action in actions for name in accepted(action, options)}
    if unused := set(options) - used - {"device", "baseline"}:
        raise UsageError(f"--{min(unused).replace('_', '-')} does not apply to {subject}.")
