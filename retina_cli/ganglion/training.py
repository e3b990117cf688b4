"""Planning a ganglion-cell model's training: its recording, and the job for the training loop."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.resources import require_memory
from retina_cli.core.storage.runs import Run
from retina_cli.core.training.loop import Job
from retina_cli.core.training.plans import Plan, choose_options, require_room, with_work_limit
from retina_cli.ganglion.data.recordings import DEFAULT_PATH, Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.sta import find_fields, measure
from retina_cli.ganglion.data.windows import Windows, first_frames, spread_sample, usable
from retina_cli.ganglion.evaluation.scores import correlations, mean_over_cells
from retina_cli.ganglion.inference.batches import over_ranges, responses_over
from retina_cli.ganglion.inference.trained import load_network
from retina_cli.ganglion.models import model_class
from retina_cli.ganglion.models.base import CellModel, Shape

# Validation looks at this share of an epoch's frames at most, and never fewer than these.
VALIDATION_SHARE, FEWEST_VALIDATION_FRAMES = 0.08, 6000
FEWEST_QUICK_STEPS = 400
# A core comes with its own sizes.
CORE_OPTIONS = (
    "history",
    "standardise",
    "latent",
    "subsequences",
    "overlap",
    "channels",
    "rank",
    "maps",
    "features",
)


def plan(model: str, preset: str, seed: int, given: dict[str, Any]) -> Plan:
    given, kind = dict(given), model_class(model)
    data = Path(given.pop("data", DEFAULT_PATH))
    parent = _parent(model, given)
    options = choose_options(kind.Options, model, preset, kind.paper, given)
    recording = Recording(data)
    _, height, width = recording.frames.shape
    shape = Shape(height, width, len(recording.cells), recording.frame_rate, seed)
    kind.check_frames(shape)
    if parent and abs(parent.facts["shape"]["frame_rate"] / shape.frame_rate - 1) > 0.05:
        raise RetinaError(f"{parent.path} was trained at another frame rate than {data} has.")
    ranges = recording.splits["train"]
    if options.train_minutes:
        ranges = first_frames(ranges, round(options.train_minutes * 60 * recording.frame_rate))
    ranges = usable(ranges, options.history, "training")
    validation = usable(recording.splits["val"], options.history, "validation")
    windows = Windows(recording, ranges, options.history, options.run, options.batch_size)
    batch, pixels = windows.run * windows.clips_per_batch, shape.height * shape.width
    if batch < 2:
        raise RetinaError(f"{data} has one window to train on. Lower --history.")
    require_memory(batch * pixels * 200, "Lower --batch-size.")
    if not kind.needs_fields:
        require_room(lambda: kind(shape, options), "Use smaller frames, or --model subunit.")
    if preset == "quick" or not kind.paper:
        options = _fitted_to(options, given, windows, kind.quick_windows(shape) / batch)
    settings = {
        "model": model,
        "preset": preset,
        "seed": seed,
        "data": recording.store.identity,
        "split": recording.split_identity,
        "from": parent.identity if parent else None,
        "options": options.model_dump(mode="json"),
    }
    facts = {
        "data": recording.name,
        "data_paths": [str(data.resolve()), os.path.relpath(data)],
        "cells": recording.cells,
        "units": recording.units,
        "synthetic": recording.synthetic,
        "train_minutes": round(
            sum(stop - start for start, stop in ranges) / 60 / recording.frame_rate, 2
        ),
    }

    def start(device: str) -> Job:
        placed, fields = shape, None
        if kind.needs_fields:
            fields = find_fields(recording, ranges, kind.lags(shape, options))
            typical = (
                parent.facts["shape"]["typical_size"] if parent else float(np.median(fields.sizes))
            )
            placed = replace(
                shape,
                centres=fields.centres.tolist(),
                sizes=fields.sizes.tolist(),
                typical_size=typical,
            )
        facts["shape"] = asdict(placed)
        network = kind(placed, options).to(device)
        if parent:
            _inherit_core(network, parent)

        def prepare() -> None:
            network.fit_scalers(measure(recording, ranges))
            if fields:
                network.start_from(
                    fields, torch.from_numpy(next(windows.batches(seed, 0))[0]).to(device)
                )

        return _job(network, windows, validation, seed, prepare)

    return Plan(settings, facts, options, start)


def _fitted_to(options: Any, given: dict[str, Any], windows: Windows, most_steps: float) -> Any:
    """A quick preset takes enough steps on a short recording, and not too many on a long one."""
    if options.epochs and not given.keys() & {"epochs", "steps", "minutes"}:
        enough = min(-(-FEWEST_QUICK_STEPS // windows.steps_per_epoch), 5 * options.epochs)
        options = options.model_copy(update={"epochs": max(options.epochs, enough)})
    return with_work_limit(options, given, most_steps)


def _parent(model: str, given: dict[str, Any]) -> Run | None:
    if "from" not in given:
        return None
    parent = Run.load(given.pop("from"))
    if parent.model != model:
        raise RetinaError(f"--from needs a {model} run, and {parent.path} is {parent.model}.")
    for name, value in parent.settings["options"].items():
        fixed = name in CORE_OPTIONS or (name, model) == ("hidden", "subunit")
        if fixed and given.setdefault(name, value) != value:
            raise UsageError(
                f"The core of {parent.path} has {name} = {value}. Leave that option out."
            )
    return parent


def _inherit_core(network: CellModel, parent: Run) -> None:
    core = load_network(parent).core
    if core is None or network.core is None:
        raise UsageError(f"{parent.model} has no core that cells share. Leave --from out.")
    try:
        network.core.load_state_dict(core.state_dict())
    except RuntimeError:
        raise RetinaError(f"The core of {parent.path} was made for another frame size.") from None
    network.core.requires_grad_(False)


def _job(network: CellModel, windows: Windows, validation: Ranges, seed: int, prepare: Any) -> Job:
    recording, history, device = windows.recording, network.history, network.pixel_shift.device
    epoch = windows.steps_per_epoch * windows.run * windows.clips_per_batch
    count = max(FEWEST_VALIDATION_FRAMES, int(VALIDATION_SHARE * min(epoch, 500_000)))
    sample = usable(spread_sample(validation, count, 40 * history + 1000), history, "validation")
    recorded = responses_over(recording, sample, history)

    def loss(batch: tuple[np.ndarray, np.ndarray]) -> Tensor:
        clips, responses = (torch.from_numpy(part).to(device) for part in batch)
        return network.loss(network.scaled(clips), responses) + network.penalty()

    def validate() -> dict[str, float]:
        scaled = over_ranges(network, recording, sample, history, scaled=True)
        r = mean_over_cells(correlations(network.in_units(scaled).cpu().numpy(), recorded))
        return {
            "val_loss": network.loss(scaled, torch.from_numpy(recorded).to(device)).item(),
            "val_r": r or 0.0,
        }

    return Job(
        model=network,
        steps_per_epoch=windows.steps_per_epoch,
        batches=lambda epoch, skip: windows.batches(seed, epoch, skip),
        loss=loss,
        validate=validate,
        prepare=prepare,
        parameter_groups=network.parameter_groups(),
    )
