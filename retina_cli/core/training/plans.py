"""From a request to a finished run: presets, the plan that a domain makes, and its execution."""

import csv
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import save

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.resources import require_memory
from retina_cli.core.storage.runs import Run
from retina_cli.core.storage.stores import Store, write_store
from retina_cli.core.training.checkpoints import weights_of
from retina_cli.core.training.devices import choose_device
from retina_cli.core.training.loop import EpochHook, Job, Schedule, fit

PRESETS = ("quick", "paper")
LENGTHS = ("epochs", "steps", "minutes")
Options = TypeVar("Options", bound=Schedule)


@dataclass
class Plan:
    """A checked request. Making one is cheap; `start` does the work."""

    settings: dict[str, Any]
    facts: dict[str, Any]
    schedule: Schedule
    start: Callable[[str], Job]


def choose_options(
    kind: type[Options], model: str, preset: str, paper: Mapping[str, Any], given: Mapping[str, Any]
) -> Options:
    """A class's defaults are its quick preset. A length that the user gives replaces a preset's."""
    if preset not in PRESETS:
        raise UsageError(unknown("preset", preset, PRESETS))
    values = dict(paper) if preset == "paper" else {}
    if any(length in given for length in LENGTHS):
        values |= dict.fromkeys(LENGTHS)
    return kind.parse(values | dict(given), f"Model {model}", UsageError)


def with_work_limit(options: Options, given: Mapping[str, Any], steps: float) -> Options:
    """Cap a quick preset at `steps`, so that it ends in minutes on data of any size."""
    if any(length in given for length in LENGTHS):
        return options
    return options.model_copy(update={"steps": max(1, round(min(steps, options.steps or steps)))})


def execute(
    plan: Plan, output: Path, force: bool, device: str, on_epoch: EpochHook | None = None
) -> Run:
    """Train `plan` into `output`, resume it, or find it finished."""
    device = choose_device(device)

    def fill(draft: Store) -> None:
        torch.manual_seed(plan.settings["seed"])
        job = plan.start(device)
        state = fit(job, plan.schedule, draft.scratch / "checkpoint.safetensors", on_epoch)
        (draft.path / "best.safetensors").write_bytes(save(state.best))
        (draft.path / "last.safetensors").write_bytes(save(weights_of(job.model)))
        with (draft.path / "history.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, state.history[0] if state.history else ["epoch"])
            writer.writeheader()
            writer.writerows(state.history)
        draft.facts = plan.facts | {
            "params": sum(
                weight.numel() for weight in job.model.parameters() if weight.requires_grad
            ),
            "status": state.status,
            "device": device,
            "train_seconds": round(state.seconds, 2),
            "steps": state.step,
            "best": state.history[state.best_epoch - 1] if state.history else {},
        }

    run = Run.load(write_store(output, "run", plan.settings, fill, force).path)
    if run.facts["status"] == "diverged":
        raise RetinaError(
            f"Training diverged at step {run.facts['steps']}. {output} keeps the best weights "
            "from before that. Try a lower --lr."
        )
    return run


def require_room(build: Callable[[], torch.nn.Module], advice: str) -> None:
    """Refuse a model too large to train, counting its weights without allocating them."""
    with torch.device("meta"):
        count = sum(weight.numel() for weight in build().state_dict().values())
    # Weights, gradients, Adam's two moments, the best weights, and a checkpoint's copies.
    require_memory(count * 4 * 12, advice)
