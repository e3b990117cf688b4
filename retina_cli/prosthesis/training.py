"""Planning an encoder's training: its patient, its data, and the job for the training loop."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import ArraySource, spans
from retina_cli.core.reporting.progress import log
from retina_cli.core.storage.runs import RUNS
from retina_cli.core.training.devices import seeded
from retina_cli.core.training.loop import Job
from retina_cli.core.training.plans import Plan, Recipe, Training, require_room
from retina_cli.prosthesis.data import augment
from retina_cli.prosthesis.data.pairs import DEFAULT_PATH, Pairs
from retina_cli.prosthesis.data.targets import (
    BUILT_IN,
    DEFAULT,
    PictureBatch,
    Targets,
    kept_frame,
    target_files,
)
from retina_cli.prosthesis.encoders import encoder_class
from retina_cli.prosthesis.encoders.base import Encoder, EncoderOptions, PairBatch
from retina_cli.prosthesis.encoders.training_data import TrainingData
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.patient.expected_error import ExpectedError
from retina_cli.prosthesis.patient.limits import amplitudes_of
from retina_cli.prosthesis.patient.sampling import default_resolution
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator
from retina_cli.prosthesis.patient.usefulness import never_stimulates, require_useful_currents
from retina_cli.prosthesis.runs import EncoderFacts, EncoderRun, EncoderSettings

FEWEST_PAIRS = 10
# Pictures are drawn at random, so their epoch is only the steps between two validations.
STEPS_PER_EPOCH = 500
VALIDATION_PIXELS, VALIDATION_BATCH = 1 << 22, 1024
# For one percept of the paper's patient, which the quick presets are sized for.
USUAL_MULTIPLICATIONS = 2.5e6


def plan(
    recipe: Recipe,
    *,
    data: Path | None,
    patient: PatientSource | None,
    resolution: int | None,
    targets: ArraySource | None,
    start_from: Path | None,
) -> Plan:
    kind = encoder_class(recipe.model)
    parent = _parent(recipe.model, start_from)
    pairs, patient, resolution = _settle_patient(kind, data, parent, patient, resolution)
    _check_patient(recipe.model, patient)
    simulator = TorchSimulator(patient, resolution)
    options = _options(recipe, parent, simulator)
    source = DEFAULT if targets is None else targets
    pictures = Targets.load(source, "train", kept_frame(resolution, patient.layout.aspect))
    if options.needs_labels and pictures.labels is None:
        raise UsageError("--loss legibility needs labelled targets: mnist-5k or mnist.")
    architecture = (
        parent.architecture if parent else kind.Architecture.choose(len(patient.layout), resolution)
    )
    build = partial(kind, patient, resolution, options, architecture)
    require_room(build, "Lower --resolution or --hidden.")
    inputs = [each.path for each in (pairs, parent) if each] + target_files(source)
    pairs = pairs if kind.learns_from_pairs else None

    def start(device: str) -> Training:
        training, validation = pictures.split()
        given = TrainingData(
            ExpectedError(simulator, not options.robust), training, device, pairs, parent
        )
        return Training(
            _job(build().to(device), given, validation, recipe.seed),
            facts=partial(
                EncoderFacts,
                data=pictures.name,
                parent_name=parent.path.name if parent else None,
                architecture=architecture.model_dump(mode="json"),
                pairs=pairs.count if pairs else None,
                electrodes=simulator.simulator.electrodes,
                patient_file=patient.file,
            ),
            seen=lambda: {} if pairs or kind.searches else {"pictures": pictures.sketches()},
        )

    settings = EncoderSettings(
        model=recipe.model,
        preset=recipe.preset,
        seed=recipe.seed,
        parent=parent.store.content if parent else None,
        options=options.model_dump(),
        patient=patient.as_keys(),
        resolution=resolution,
        data=pairs.store.content if pairs else None,
        targets=pictures.content,
    )
    return Plan(EncoderRun, settings, options, inputs, start)


def _parent(model: str, path: Path | None) -> EncoderRun | None:
    if not (needed := encoder_class(model).starts_from):
        if path:
            raise UsageError(f"{model} starts from no other run. Leave --from out.")
        return None
    parent = EncoderRun.load(path or RUNS / needed)
    if parent.model != needed:
        raise RetinaError(f"--from needs a {needed} run, and {parent.path} is {parent.model}.")
    return parent


def _settle_patient(
    kind: type[Encoder],
    data: Path | None,
    parent: EncoderRun | None,
    source: PatientSource | None,
    resolution: int | None,
) -> tuple[Pairs | None, Patient, int]:
    """The pairs or the run that training starts from settle the patient and the resolution, and
    options may only agree. With neither, and no --patient, the folder's own pairs give defaults."""
    patient = None if source is None else Patient.load(source)
    pairs = Pairs(data or DEFAULT_PATH) if data or kind.learns_from_pairs else None
    for origin in (pairs, parent):
        if origin is None:
            continue
        if resolution not in (None, origin.resolution) or patient not in (None, origin.patient):
            other = resolution not in (None, origin.resolution)
            raise RetinaError(
                f"{origin.path} was made for "
                f"{f'resolution {origin.resolution}' if other else 'another patient'}. "
                "Leave that option out, or make it again to match."
            )
        patient, resolution = origin.patient, origin.resolution
    if patient is None and DEFAULT_PATH.exists():
        pairs = Pairs(DEFAULT_PATH)
        patient, resolution = pairs.patient, pairs.resolution if resolution is None else resolution
        if patient != Patient.load():
            log(f"The patient is that of {DEFAULT_PATH}, since there is no --patient.")
    if pairs and kind.learns_from_pairs and pairs.count < FEWEST_PAIRS:
        raise RetinaError(f"{pairs.path} has {pairs.count} pairs. Training needs {FEWEST_PAIRS}.")
    patient = patient or Patient.load()
    return pairs, patient, default_resolution(patient) if resolution is None else resolution


def _check_patient(model: str, patient: Patient) -> None:
    limits = patient.limits
    if limits.ranges and encoder_class(model).learns_from_pairs:
        raise RetinaError(
            f"{model} learns only an amplitude for each electrode, and {limits.ranges[0]} is a "
            "range. Give the patient one value, or use --model solver or e2e."
        )
    require_useful_currents(patient)


def _options(
    recipe: Recipe, parent: EncoderRun | None, simulator: TorchSimulator
) -> EncoderOptions:
    kind, model = encoder_class(recipe.model), simulator.simulator.model
    if "normalise" in kind.Options.model_fields and not model.scales_with_stimulus:
        recipe = replace(recipe, changes={"normalise": False, **recipe.changes})
    if parent:
        options = recipe.options_after(parent, kind.inherited, kind.Options, kind.paper)
    else:
        options = recipe.options(kind.Options, kind.paper)
    if options.steps and not kind.learns_from_pairs:
        # A robust step also simulates the light outside the field.
        cost = max(model.multiplications, 1) * (2 if options.robust else 1)
        return recipe.capped(options, options.steps * USUAL_MULTIPLICATIONS / cost)
    return options


def _job(encoder: Encoder, data: TrainingData, validation: Targets, seed: int) -> Job:
    size, pairs = encoder.options.batch_size, data.pairs
    validation = validation[: max(2, VALIDATION_PIXELS // encoder.pixels)]
    watched = _picture_batch(validation, data.tensor(validation.at(encoder.resolution)), data)

    def job[Batch: (PairBatch, PictureBatch)](
        steps: int,
        batches: Callable[[int, int], Iterator[Batch]],
        loss: Callable[[Batch], Tensor],
        held_out: Batch,
    ) -> Job[Batch]:
        def validate() -> dict[str, float]:
            stimuli = encoder(watched.targets)
            if (
                watched.targets.any()
                and not amplitudes_of(stimuli).any()
                and encoder.limits.stepped
            ):
                raise never_stimulates(encoder.patient)
            mse = (data.simulator.seen(stimuli) - watched.targets).square().mean().item()
            own = mse if encoder.searches else _mean_loss(loss, held_out, data.device)
            return {"val_loss": own, "val_mse": mse}

        return Job(encoder, steps, batches, loss, validate, partial(encoder.prepare, data))

    if pairs is None:
        views = partial(_picture_batches, data, size, encoder.resolution, seed)
        return job(STEPS_PER_EPOCH, views, partial(encoder.picture_loss, data=data), watched)

    return job(
        pairs.steps_per_epoch(size),
        lambda epoch, skip: map(data.pair_batch, pairs.batches(size, seed, epoch, skip)),
        encoder.pair_loss,
        data.pair_batch(pairs.validation()),
    )


def _picture_batches(
    data: TrainingData, size: int, resolution: int, seed: int, epoch: int, skip: int
) -> Iterator[PictureBatch]:
    for step in range(skip, STEPS_PER_EPOCH):
        random = np.random.default_rng([seed, epoch, step])
        chosen = data.targets[random.integers(len(data.targets), size=size)]
        # The built-in sets are symbols, which a crop would spoil.
        if chosen.name in BUILT_IN:
            views = augment.jitter(data.tensor(chosen.at(resolution)))
        else:
            views = augment.reframe(data.tensor(chosen.own_size()), resolution)
        yield _picture_batch(chosen, views, data)


def _picture_batch(chosen: Targets, images: Tensor, data: TrainingData) -> PictureBatch:
    return PictureBatch(images, None if chosen.labels is None else data.tensor(chosen.labels))


def _mean_loss[Batch: (PairBatch, PictureBatch)](
    loss: Callable[[Batch], Tensor], batch: Batch, device: str
) -> float:
    count, total = len(batch[0]), 0.0
    with seeded(0, device):  # The INN's loss draws samples.
        for rows in spans(count, VALIDATION_BATCH):
            total += loss(batch.part(rows)).item() * (rows.stop - rows.start)
    return total / count
