"""Records for encoders: scores, scores under faults, and speed."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from retina_cli.core.reporting.records import Record
from retina_cli.core.training.timing import time_model
from retina_cli.prosthesis.evaluation import faults
from retina_cli.prosthesis.evaluation.naming import current_unit
from retina_cli.prosthesis.evaluation.shared_targets import Perceive, SharedTargets
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder
from retina_cli.prosthesis.patient.expected_error import ExpectedError
from retina_cli.prosthesis.patient.limits import amplitudes_of
from retina_cli.prosthesis.search.optimum import optimum as search_optimum


def evaluate(
    groups: Sequence[SharedTargets], *, how: Encoding, optimum: bool, baseline: bool
) -> Iterator[Record]:
    for group in groups:
        # On a common field, darkness is the same for every patient.
        if baseline and (group is groups[0] or not group.shares_field):
            nothing = group.record("no stimulus", group.score(torch.zeros_like))
            yield nothing | ({"patient": None} if group.shares_field else {})
        for encoder in group.encoders:
            scores, facts = _scores_and_current(encoder, group, how), encoder.run.facts
            training = {"pairs": facts.pairs, "train_seconds": facts.train_seconds}
            yield group.record(encoder, scores | how.model_dump(exclude_defaults=True) | training)
        if optimum:
            yield group.record("optimum", group.score(_best_possible(group)))


def _scores_and_current(encoder: TrainedEncoder, group: SharedTargets, how: Encoding) -> Record:
    totals, strays, error = [], [], ExpectedError(group.simulator, exact=False)

    def perceive(images: Tensor) -> Tensor:
        stimuli = encoder.encode_tensor(images, how)
        totals.append(amplitudes_of(stimuli).abs().sum(dim=1))
        strays.append(error.stray(stimuli))
        return group.simulator.seen(stimuli)

    return group.score(perceive) | {
        "stray": torch.cat(strays).double().mean().item(),
        "current": torch.cat(totals).double().mean().item(),
        "current_unit": current_unit(group.patient),
    }


def _best_possible(group: SharedTargets) -> Perceive:
    limits = group.encoders[0].network.limits

    def perceive(images: Tensor) -> Tensor:
        starts = [encoder.encode_tensor(images) for encoder in group.encoders]
        return group.simulator.seen(search_optimum(starts, images, group.simulator, limits))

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
