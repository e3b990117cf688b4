"""Records for encoders: scores, scores under faults, and speed."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from retina_cli.core.reporting.records import Record
from retina_cli.core.training.timing import time_model
from retina_cli.prosthesis.evaluation import faults
from retina_cli.prosthesis.evaluation.shared_targets import Perceive, SharedTargets
from retina_cli.prosthesis.inference.refine import optimum as search_optimum
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder


def evaluate(
    groups: Sequence[SharedTargets], *, refine: int, optimum: bool, baseline: bool
) -> Iterator[Record]:
    for group in groups:
        if baseline:
            yield group.record("no stimulus", group.score(torch.zeros_like))
        for encoder in group.encoders:
            scores, facts = group.score(_through(encoder, group, refine)), encoder.run.facts
            training = {"pairs": facts.pairs, "train_seconds": facts.train_seconds}
            yield group.record(encoder, scores | ({"refine": refine} if refine else {}) | training)
        if optimum:
            yield group.record("optimum", group.score(_best_possible(group)))


def _through(encoder: TrainedEncoder, group: SharedTargets, refine: int) -> Perceive:
    return lambda images: group.simulator.seen(
        encoder.encode_tensor(images, Encoding(refine=refine))
    )


def _best_possible(group: SharedTargets) -> Perceive:
    limits = group.encoders[0].network.limits

    def perceive(images: Tensor) -> Tensor:
        starts = [encoder.encode_tensor(images) for encoder in group.encoders]
        return group.simulator(search_optimum(starts, images, group.simulator, limits))

    return perceive


def robustness(groups: Sequence[SharedTargets], *, seed: int) -> Iterator[Record]:
    for group in groups:
        clean: dict[TrainedEncoder, float] = {}
        for fault, level in faults.cases(group.simulator):
            simulator = faults.true_patient(group.simulator, fault, level)
            for encoder in group.encoders:
                scores = group.score(faults.with_fault(encoder, simulator, fault, level, seed))
                before = clean.setdefault(encoder, scores["mse"])
                change = {"mse_change": scores["mse"] / before - 1 if before else None}
                yield group.record(encoder, {"fault": fault, "level": level} | scores | change)


def timing(groups: Sequence[SharedTargets]) -> Iterator[Record]:
    for group in groups:
        images = group.targets.at(group.resolution)
        for encoder in group.encoders:
            speed = time_model(encoder.encode, images, len(images), images[:1], group.device)
            yield group.record(encoder, speed)
