"""Planning an encoder's training: its patient, its data, and the job for the training loop."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import spans
from retina_cli.core.storage.runs import RUNS, Run
from retina_cli.core.training.loop import Job
from retina_cli.core.training.plans import Plan, choose_options, require_room, with_work_limit
from retina_cli.prosthesis.data import augment, targets
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.data.pairs import DEFAULT_PATH, Pairs
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.encoders import encoder_class
from retina_cli.prosthesis.encoders.base import Encoder
from retina_cli.prosthesis.encoders.training_data import Lesson
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

FEWEST_PAIRS = 10
STEPS_PER_EPOCH = 500
VALIDATION_PIXELS = 1 << 22
# Multiplications for one percept of the paper's patient, which the quick presets are sized for.
USUAL_WORK = 2.5e6


def kept_frame(resolution: int, aspect: float) -> Frame:
    """Users' pictures are kept larger than the percept, so that crops of them stay sharp."""
    return Frame(resolution * max(1, min(3, 256 // resolution)), aspect)


def plan(model: str, preset: str, seed: int, given: dict[str, Any]) -> Plan:
    given, kind = dict(given), encoder_class(model)
    source = str(given.pop("targets", targets.DEFAULT))
    parent = _parent(kind, given)
    pairs, patient, resolution = _patient_and_pairs(kind, parent, given)
    options = choose_options(kind.Options, model, preset, kind.paper, given)
    simulator = TorchSimulator(patient, resolution)
    pictures = Targets.load(
        source, "train", kept_frame(resolution, simulator.simulator.layout.aspect)
    )
    if getattr(options, "loss", None) == "legibility" and pictures.labels is None:
        raise UsageError("--loss legibility needs labelled targets: mnist-5k or mnist.")
    require_room(lambda: kind(patient, resolution, options), "Lower --resolution or --hidden.")
    if options.steps and not kind.learns_from_pairs:
        geometry = simulator.simulator.geometry
        work = geometry.mixing.size + geometry.basis.size + 10 * geometry.sensitivity.size
        options = with_work_limit(options, given, options.steps * USUAL_WORK / max(work, 1))
    settings = {
        "model": model,
        "preset": preset,
        "seed": seed,
        "patient": patient.model_dump(mode="json"),
        "resolution": resolution,
        "data": pairs.store.identity if pairs else None,
        "targets": pictures.identity,
        "from": parent.identity if parent else None,
        "options": options.model_dump(mode="json"),
    }
    facts = {
        "pairs": pairs.count if pairs else None,
        "data": pictures.name,
        "electrodes": simulator.simulator.electrodes,
    }

    def start(device: str) -> Job:
        training, validation = pictures.split()
        lesson = Lesson(simulator, training, device, pairs, parent)
        return _job(kind(patient, resolution, options).to(device), lesson, validation, seed)

    return Plan(settings, facts, options, start)


def _parent(kind: type[Encoder], given: dict[str, Any]) -> Run | None:
    if not kind.starts_from:
        return None
    parent = Run.load(given.pop("from", RUNS / kind.starts_from))
    if parent.model != kind.starts_from:
        raise RetinaError(
            f"--from needs a {kind.starts_from} run, and {parent.path} is {parent.model}."
        )
    given |= {size: parent.settings["options"][size] for size in ("blocks", "hidden", "normalise")}
    return parent


def _patient_and_pairs(
    kind: type[Encoder], parent: Run | None, given: dict[str, Any]
) -> tuple[Pairs | None, Patient, int]:
    """Pairs or a parent run settle the patient and resolution. Options may only agree."""
    data, resolution = given.pop("data", None), given.pop("resolution", None)
    patient = Patient.load(given.pop("patient")) if "patient" in given else None
    unsettled = not (parent or patient or resolution)
    if data is None and (kind.learns_from_pairs or (unsettled and DEFAULT_PATH.exists())):
        data = DEFAULT_PATH
    pairs = Pairs(Path(data)) if data else None
    for store in filter(None, (pairs.store if pairs else None, parent)):
        theirs, size = Patient(**store.settings["patient"]), store.settings["resolution"]
        if patient not in (None, theirs) or resolution not in (None, size):
            what = f"resolution {size}" if resolution not in (None, size) else "another patient"
            raise RetinaError(
                f"{store.path} was made for {what}. "
                "Leave that option out, or make it again to match."
            )
        patient, resolution = theirs, size
    if pairs and kind.learns_from_pairs and pairs.count < FEWEST_PAIRS:
        raise RetinaError(f"{data} has {pairs.count} pairs, and training needs {FEWEST_PAIRS}.")
    resolution = 28 if resolution is None else resolution
    return pairs if kind.learns_from_pairs else None, patient or Patient.load(), resolution


def _job(encoder: Encoder, lesson: Lesson, validation: Targets, seed: int) -> Job:
    size, resolution, pairs = encoder.options.batch_size, encoder.resolution, lesson.pairs
    validation = validation[: max(2, VALIDATION_PIXELS // encoder.pixels)]
    watched = _as_batch(validation, lesson.tensor(validation.at(resolution)), lesson)
    held_out = tuple(map(lesson.tensor, pairs.validation())) if pairs else watched

    def batches(epoch: int, skip: int) -> Iterator[tuple[Tensor, ...]]:
        if pairs:
            for batch in pairs.batches(size, seed, epoch, skip):
                yield tuple(map(lesson.tensor, batch))
            return
        for step in range(skip, STEPS_PER_EPOCH):
            random = np.random.default_rng([seed, epoch, step])
            chosen = lesson.targets[random.integers(len(lesson.targets), size=size)]
            if chosen.name in targets.BUILT_IN:
                views = augment.jitter(lesson.tensor(chosen.at(resolution)), 0.7)
            else:
                views = augment.reframe(lesson.tensor(chosen.own_size()), resolution)
            yield _as_batch(chosen, views, lesson)

    def validate() -> dict[str, float]:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # The INN's loss draws samples.
            losses = [
                encoder.loss(tuple(part[rows] for part in held_out), lesson).item()
                * (rows.stop - rows.start)
                for rows in spans(len(held_out[0]), 1024)
            ]
        error = (lesson.simulator(encoder(watched[0])) - watched[0]).square().mean()
        return {"val_loss": sum(losses) / len(held_out[0]), "val_mse": error.item()}

    return Job(
        model=encoder,
        steps_per_epoch=pairs.steps_per_epoch(size) if pairs else STEPS_PER_EPOCH,
        batches=batches,
        loss=lambda batch: encoder.loss(batch, lesson),
        validate=validate,
        prepare=lambda: encoder.prepare(lesson),
    )


def _as_batch(chosen: Targets, images: Tensor, lesson: Lesson) -> tuple[Tensor, ...]:
    return (images,) if chosen.labels is None else (images, lesson.tensor(chosen.labels))
