"""Records for encoders: scores, scores under faults, and speed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.runs import Run
from retina_cli.core.training.timing import time_model
from retina_cli.prosthesis.data.targets import BUILT_IN, DEFAULT, Targets
from retina_cli.prosthesis.evaluation.scores import score
from retina_cli.prosthesis.inference import refine as refinement
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator
from retina_cli.prosthesis.training import kept_frame

Perceive = Callable[[Tensor], Tensor]
FAULTS = {
    "pixel noise": (25, 50),
    "amplitude noise": (0.1, 0.3),
    "failed electrodes": (0.1, 0.25),
    "rho scale": (0.75, 1.25),
    "lambda scale": (0.5, 1.5),
    "shift um": (250, 500),
    "rotation deg": (5, 15),
}


class Bench:
    """Runs that share a patient and a resolution, with the targets that score them."""

    def __init__(
        self, encoders: list[TrainedEncoder], targets: str | Path, limit: int | None
    ) -> None:
        self.encoders, self.first = encoders, encoders[0]
        self.resolution, self.device = self.first.resolution, self.first.device
        self.targets = Targets.load(targets, "test", self.first.frame())[:limit]
        self._training_identity = None
        if str(targets) not in BUILT_IN and any(
            e.run.facts["data"] not in BUILT_IN for e in encoders
        ):
            frame = kept_frame(self.resolution, self.first.frame().aspect)
            self._training_identity = Targets.load(targets, "train", frame).identity

    @classmethod
    def for_runs(
        cls, runs: Sequence[Run], targets: str | Path, limit: int | None, device: str
    ) -> list["Bench"]:
        groups: dict[object, list[TrainedEncoder]] = {}
        for encoder in (TrainedEncoder(run, device) for run in runs):
            groups.setdefault((encoder.patient, encoder.resolution), []).append(encoder)
        return [cls(group, targets, limit) for group in groups.values()]

    def heading(self, subject: TrainedEncoder | str) -> Record:
        """How a record starts, for an encoder or for a reference row of that name."""
        record = {
            "run": None,
            "model": subject,
            "data": self.targets.name,
            "seed": None,
            "params": None,
        }
        if isinstance(subject, TrainedEncoder):
            record = subject.run.record(self.targets.name)
            seen = subject.run.settings["targets"] == self._training_identity
            if seen and not subject.network.learns_from_pairs:
                record["note"] = "trained on these targets"
        return record | {"patient": self.first.patient.label, "resolution": self.resolution}

    def score(self, perceive: Perceive) -> Record:
        return score(perceive, self.targets, self.resolution, self.device)


def evaluate(
    runs: Sequence[Run],
    *,
    targets: str | Path = DEFAULT,
    limit: int | None = None,
    refine: int = 0,
    optimum: bool = False,
    baseline: bool = False,
    device: str = "auto",
) -> Iterator[Record]:
    for bench in Bench.for_runs(runs, targets, limit, device):
        if baseline:
            yield bench.heading("no stimulus") | bench.score(torch.zeros_like)
        for encoder in bench.encoders:
            scores = bench.score(_through(encoder, bench.first.simulator, refine))
            training = {key: encoder.run.facts[key] for key in ("pairs", "train_seconds")}
            yield (
                bench.heading(encoder) | scores | ({"refine": refine} if refine else {}) | training
            )
        if optimum:
            yield bench.heading("optimum") | bench.score(_best_possible(bench))


def _through(encoder: TrainedEncoder, simulator: TorchSimulator, refine: int = 0) -> Perceive:
    return lambda images: simulator(encoder.encode_tensor(images, refine))


def _best_possible(bench: Bench) -> Perceive:
    simulator, limits = bench.first.simulator, bench.first.network.limits

    def perceive(images: Tensor) -> Tensor:
        starts = [encoder.encode_tensor(images) for encoder in bench.encoders]
        return simulator(refinement.optimum(starts, images, simulator, limits))

    return perceive


def robustness(
    runs: Sequence[Run],
    *,
    targets: str | Path = DEFAULT,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Iterator[Record]:
    cases = [("none", 0), *((fault, level) for fault, levels in FAULTS.items() for level in levels)]
    for bench in Bench.for_runs(runs, targets, limit, device):
        clean: dict[TrainedEncoder, float] = {}
        for fault, level in cases:
            simulator = _true_patient(bench.first, fault, level)
            for encoder in bench.encoders:
                scores = bench.score(_faulty(encoder, simulator, fault, level, seed))
                before = clean.setdefault(encoder, scores["mse"])
                change = {"mse_change": scores["mse"] / before - 1 if before else None}
                yield bench.heading(encoder) | {"fault": fault, "level": level} | scores | change


def _true_patient(encoder: TrainedEncoder, fault: str, level: float) -> TorchSimulator:
    """The simulator of a patient who differs from the assumed one, looking at the same field."""
    patient = encoder.patient
    changes = {
        "rho scale": {"rho_um": patient.rho_um * level},
        "lambda scale": {"lambda_um": max(10, patient.lambda_um * level)},
        "shift um": {"x_um": patient.x_um + level},
        "rotation deg": {"rotation_deg": patient.rotation_deg + level},
    }
    if fault not in changes:
        return encoder.simulator
    field = {"field_deg": tuple(encoder.network.layout.field.tolist())}
    return TorchSimulator(patient.model_copy(update=changes[fault] | field), encoder.resolution)


def _faulty(
    encoder: TrainedEncoder, simulator: TorchSimulator, fault: str, level: float, seed: int
) -> Perceive:
    random = torch.Generator().manual_seed(seed)

    def noise(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=random).to(like.device)

    def perceive(images: Tensor) -> Tensor:
        if fault == "pixel noise":
            images = (images + level / 255 * noise(images)).clamp(0, 1)
        stimuli = encoder.encode_tensor(images)
        if fault == "amplitude noise":
            stimuli = stimuli * (1 + level * noise(stimuli))
        if fault == "failed electrodes":
            stimuli = stimuli * (torch.special.ndtr(noise(stimuli)) >= level)
        return simulator(stimuli)

    return perceive


def timing(
    runs: Sequence[Run],
    *,
    targets: str | Path = DEFAULT,
    limit: int | None = None,
    device: str = "auto",
) -> Iterator[Record]:
    for bench in Bench.for_runs(runs, targets, limit, device):
        images = bench.targets.at(bench.resolution)
        for encoder in bench.encoders:
            speed = time_model(encoder.encode, images, len(images), images[:1], bench.device)
            yield bench.heading(encoder) | speed
