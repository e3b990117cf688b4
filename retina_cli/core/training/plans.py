"""From a request to a finished run: presets, the plan that a domain makes, and its execution."""

import csv
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.resources import require_memory
from retina_cli.core.settings import Scalar
from retina_cli.core.storage import runs
from retina_cli.core.storage.runs import Run, RunFacts, RunSettings
from retina_cli.core.storage.stores import StoreDraft, write_store
from retina_cli.core.training.checkpoints import weights_of
from retina_cli.core.training.devices import choose_device, seeded
from retina_cli.core.training.loop import EpochHook, Job, Schedule, fit

PRESETS = ("quick", "paper")
LENGTHS = ("epochs", "steps", "minutes")
# Weights, gradients, Adam's two moments, the best weights, and a checkpoint's copies of them all.
COPIES_IN_TRAINING = 12


@dataclass(frozen=True)
class Recipe:
    """Which model to train and how, whatever its domain."""

    model: str
    preset: str = "quick"
    seed: int = 0
    changes: Mapping[str, Scalar] = field(default_factory=dict)
    """The options that the user set. Only the model's `Options` class knows their types."""

    @property
    def sets_length(self) -> bool:
        return any(length in self.changes for length in LENGTHS)

    def options[Options: Schedule](
        self, schema: type[Options], paper: Mapping[str, Scalar] | None
    ) -> Options:
        """The schema's defaults are the quick preset, and `paper` is what that preset changes.

        A length that the user gives replaces a preset's.
        """
        if self.preset not in PRESETS:
            raise UsageError(unknown("preset", self.preset, PRESETS))
        values: dict[str, Scalar] = {}
        if self.preset == "paper":
            if paper is None:
                raise UsageError(f"{self.model} is in neither paper. Leave --preset paper out.")
            values |= paper
        if self.sets_length:
            values |= dict.fromkeys(LENGTHS)
        options = schema.parse(values | dict(self.changes), f"Model {self.model}", UsageError)
        options.check_used()
        return options

    def options_after[Options: Schedule](
        self,
        parent: Run,
        inherited: Sequence[str],
        schema: type[Options],
        paper: Mapping[str, Scalar] | None,
    ) -> Options:
        """As `options`, with those that fix the shape of `parent`'s weights copied from it."""
        theirs = parent.settings.options
        fixed = {name: theirs.get(name, schema.model_fields[name].default) for name in inherited}
        options = replace(self, changes=fixed | dict(self.changes)).options(schema, paper)
        for name, value in fixed.items():
            if getattr(options, name) != value:
                raise UsageError(f"{parent.path} has {name} = {value}. Leave that option out.")
        return options

    def capped[Options: Schedule](self, options: Options, steps: float) -> Options:
        """Unless the user set a length, stop at `steps`, to end in minutes on data of any size."""
        if self.sets_length:
            return options
        steps = max(1, round(min(steps, options.steps or steps)))
        return options.model_copy(update={"steps": steps})


@dataclass
class Training:
    """A plan that has been set going."""

    job: Job
    facts: Callable[..., RunFacts]
    """The domain's schema, with all filled in but how training went."""
    seen: Callable[[], Mapping[str, np.ndarray]]
    """Fingerprints of the data that it learns from, by which a score can leave that data out."""


@dataclass
class Plan:
    """A checked request. Making one is cheap, and `start` does the work on a device."""

    run_type: type[Run]
    settings: RunSettings
    schedule: Schedule
    inputs: list[Path]
    start: Callable[[str], Training]


def execute(
    plan: Plan, output: Path, force: bool, device: str, on_epoch: EpochHook | None = None
) -> Run:
    """Train `plan` into `output`, resume it, or find it finished."""
    device = choose_device(device)

    def fill(draft: StoreDraft) -> RunFacts:
        with seeded(plan.settings.seed, device), torch.enable_grad():
            began = time.monotonic()
            training = plan.start(device)
            starting = time.monotonic() - began  # A cell model's direct fit is made here.
            state = fit(training.job, plan.schedule, draft.scratch / runs.CHECKPOINT, on_epoch)
        network = training.job.model
        (draft.path / runs.BEST).write_bytes(save(state.best))
        (draft.path / runs.LAST).write_bytes(save(weights_of(network)))
        np.savez(draft.path / runs.SEEN, allow_pickle=False, **training.seen())
        with (draft.path / runs.HISTORY).open("w", newline="") as file:
            writer = csv.DictWriter(file, state.history[0] if state.history else ["epoch"])
            writer.writeheader()
            writer.writerows(state.history)
        return training.facts(
            params=sum(weight.numel() for weight in network.parameters() if weight.requires_grad),
            status=state.status,
            device=device,
            train_seconds=round(starting + state.seconds, 2),
            steps=state.step,
            best=state.best_scores,
        )

    write_store(output, plan.run_type.kind, plan.settings, fill, force=force, inputs=plan.inputs)
    run = plan.run_type.load(output)
    if run.diverged:
        raise RetinaError(
            f"Training diverged at step {run.facts.steps}. {output} keeps the best weights "
            "from before that. Try a lower --lr."
        )
    return run


def require_room(build: Callable[[], torch.nn.Module], advice: str) -> None:
    """Refuse a model too large to train, counting its weights without allocating them."""
    with seeded(0), torch.device("meta"):
        count = sum(weight.numel() for weight in build().state_dict().values())
    require_memory(count * 4 * COPIES_IN_TRAINING, advice)
