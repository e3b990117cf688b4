"""Planning a ganglion-cell model's training: its recording, and the job for the training loop."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.resources import require_memory
from retina_cli.core.training.loop import Job
from retina_cli.core.training.plans import Plan, Recipe, Training, require_room
from retina_cli.ganglion.data.faults import check_usable
from retina_cli.ganglion.data.fingerprints import fingerprint
from retina_cli.ganglion.data.recordings import DEFAULT_PATH, Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.sta import RoughFields, find_fields
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.data.windows import Clips, Windows, first_frames, spread_sample, usable
from retina_cli.ganglion.evaluation.columns import VALIDATION_R
from retina_cli.ganglion.evaluation.scores import correlations, mean_over_cells
from retina_cli.ganglion.inference.batches import over_ranges, responses_over
from retina_cli.ganglion.inference.trained import check_same_sampling
from retina_cli.ganglion.models import model_class
from retina_cli.ganglion.models.base import MAX_HISTORY, CellModel, CellOptions
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.runs import CellFacts, CellRun, CellSettings

# Validation looks at this share of an epoch's frames, within these bounds.
VALIDATION_SHARE, FEWEST_VALIDATION_FRAMES, MOST_VALIDATION_FRAMES = 0.08, 6000, 40_000
# On a short recording, a quick preset takes up to this many times its epochs to reach these steps.
FEWEST_QUICK_STEPS, MOST_EPOCHS_FACTOR = 400, 5
# What the networks hold in training for each pixel of each window, at most.
BYTES_A_PIXEL = 200


def plan(recipe: Recipe, *, data: Path | None, start_from: Path | None) -> Plan:
    kind = model_class(recipe.model)
    parent = _parent(recipe.model, start_from)
    if parent:
        options = recipe.options_after(parent, kind.inherited, kind.Options, kind.paper)
    else:
        options = recipe.options(kind.Options, kind.paper)
    recording = Recording(data or DEFAULT_PATH)
    check_usable(recording, options.history / recording.bin_rate)
    if recording.bins_per_frame > 1 and not (parent or "history" in recipe.changes):
        # The default is a length of time, which finer bins must not shorten.
        history = min(options.history * recording.bins_per_frame, MAX_HISTORY)
        options = type(options).parse(options.model_dump() | {"history": history})
    _, height, width = recording.frames.shape
    rate = recording.bin_rate
    session = Session(
        height=height,
        width=width,
        cells=len(recording.cells),
        frame_rate=rate,
        signed=recording.units == "trace",
    )
    kind.check_frames(session)
    if parent:
        check_same_sampling(parent, recording)
    ranges = recording.bin_splits["train"]
    if options.train_minutes:
        ranges = first_frames(ranges, round(options.train_minutes * 60 * rate))
    ranges = usable(ranges, options.history, "training")
    validation = usable(recording.bin_splits["val"], options.history, "validation")
    windows = Windows(recording, ranges, options.history, options.run, options.batch_size)
    if (batch := windows.run * windows.clips_per_batch) < 2:
        raise RetinaError(f"{recording.path} has one window to train on. Lower --history.")
    require_memory(batch * height * width * BYTES_A_PIXEL, "Lower --batch-size.")
    if not kind.is_local:
        build = partial(kind, options, options.architecture([session], recipe.seed))
        require_room(build, "Use smaller frames, or --model subunit.")
    if recipe.preset == "quick":
        options = _with_quick_length(recipe, options, windows, kind.quick_windows(session) / batch)

    def start(device: str) -> Training:
        network, fields = _build(kind, options, session, recording, ranges, parent, recipe.seed)
        network.to(device)

        def prepare() -> None:
            statistics = measure_statistics(recording, ranges)
            network.readout().fit_scales(statistics, network.likelihood, options.standardise)
            if fields:
                clips = next(windows.batches(recipe.seed, 0)).frames
                network.start_from(fields, torch.from_numpy(clips).to(device))

        return Training(
            _job(network, windows, validation, recipe.seed, prepare),
            facts=partial(
                CellFacts,
                data=recording.name,
                parent_name=parent.path.name if parent else None,
                architecture=network.architecture.model_dump(mode="json"),
                data_paths=(str(recording.path.resolve()), os.path.relpath(recording.path)),
                cells=recording.cells,
                units=recording.units,
                pixel_type=recording.facts.source_type or recording.facts.pixel_type,
                synthetic=recording.synthetic,
                train_minutes=round(sum(stop - at for at, stop in ranges) / 60 / rate, 2),
            ),
            seen=partial(_seen, recording, ranges, validation, parent),
        )

    settings = CellSettings(
        model=recipe.model,
        preset=recipe.preset,
        seed=recipe.seed,
        parent=parent.store.content if parent else None,
        options=options.model_dump(),
        data=recording.identity,
        split=recording.split_identity,
    )
    inputs = [recording.path, *([parent.path] if parent else [])]
    return Plan(CellRun, settings, options, inputs, start)


def _parent(model: str, path: Path | None) -> CellRun | None:
    parent = CellRun.load(path) if path else None
    if parent and parent.model != model:
        raise RetinaError(f"--from needs a {model} run, and {parent.path} is {parent.model}.")
    return parent


def _with_quick_length(
    recipe: Recipe, options: CellOptions, windows: Windows, most_steps: float
) -> CellOptions:
    """A quick preset takes enough steps on a short recording, and not too many on a long one."""
    if options.epochs and not recipe.sets_length:
        needed = -(-FEWEST_QUICK_STEPS // windows.steps_per_epoch)
        epochs = min(max(options.epochs, needed), MOST_EPOCHS_FACTOR * options.epochs)
        options = options.model_copy(update={"epochs": epochs})
    return recipe.capped(options, most_steps)


def _build(
    kind: type[CellModel],
    options: CellOptions,
    session: Session,
    recording: Recording,
    ranges: Ranges,
    parent: CellRun | None,
    seed: int,
) -> tuple[CellModel, RoughFields | None]:
    """The new network, on the frozen core of `parent`, and the fields that place its cells."""
    fields = None
    if kind.is_local:
        rate = parent.architecture.sessions[0].frame_rate if parent else session.frame_rate
        fields = find_fields(recording, ranges, options.filter_length(rate))
        places = {"centres": fields.centres.tolist(), "sizes": fields.sizes.tolist()}
        session = Session.parse(session.model_dump() | places)
    architecture = options.architecture([session], seed)
    if parent is None:
        return kind(options, architecture), fields
    network, core = (
        kind(options, architecture.on_core_of(parent.architecture)),
        parent.network().core,
    )
    if core is None or network.core is None:
        raise UsageError(f"{parent.model} has no core that cells share. Leave --from out.")
    try:
        network.core.load_state_dict(core.state_dict())
    except RuntimeError:
        raise RetinaError(f"The core of {parent.path} was made for another frame size.") from None
    network.core.requires_grad_(False)
    return network, fields


def _seen(
    recording: Recording, training: Ranges, validation: Ranges, parent: CellRun | None
) -> dict[str, np.ndarray]:
    prints = fingerprint(recording, {"train": training, "val": validation})
    # The core has learned from its own responses too. Its movie alone says nothing of these cells.
    for key, hashes in ((parent and parent.seen()) or {}).items():
        if key.endswith(".responses"):
            prints[key] = np.union1d(prints[key], hashes)
    return prints


def _job(
    network: CellModel, windows: Windows, validation: Ranges, seed: int, prepare: Callable[[], None]
) -> Job[Clips]:
    recording, history, readout = windows.recording, network.history, network.readout()
    epoch = windows.steps_per_epoch * windows.run * windows.clips_per_batch
    count = min(
        max(FEWEST_VALIDATION_FRAMES, int(VALIDATION_SHARE * epoch)), MOST_VALIDATION_FRAMES
    )
    # Pieces are long beside the history, since the start of each cannot be scored.
    sample = usable(spread_sample(validation, count, 40 * history + 1000), history, "validation")
    recorded = responses_over(recording, sample, history)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(readout.device)

    def loss(batch: Clips) -> Tensor:
        output = network.output(tensor(batch.frames))
        return network.loss(output, tensor(batch.responses)) + network.penalty()

    def validate() -> dict[str, float]:
        output = over_ranges(network, recording, sample, history, in_units=False)
        r = mean_over_cells(correlations(readout.in_units(output).cpu().numpy(), recorded))
        return {"val_loss": network.loss(output, tensor(recorded)).item(), "val_r": r or 0.0}

    return Job(
        model=network,
        steps_per_epoch=windows.steps_per_epoch,
        batches=partial(windows.batches, seed),
        loss=loss,
        validate=validate,
        prepare=prepare,
        chosen_by=VALIDATION_R,
        parameter_groups=network.parameter_groups(),
    )
