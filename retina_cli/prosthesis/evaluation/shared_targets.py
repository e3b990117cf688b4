"""The targets that score a group of encoders, less the pictures that any of them learned from."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from torch import Tensor

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.files import digest
from retina_cli.prosthesis.data.sketches import found_among
from retina_cli.prosthesis.data.targets import BUILT_IN, DEFAULT, Targets, kept_frame
from retina_cli.prosthesis.evaluation.scores import score
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.runs import EncoderRun

Perceive = Callable[[Tensor], Tensor]
"""Targets to the percepts that they end up as."""

NOT_ON_RECORD = "its training pictures are not on record"


class SharedTargets:
    """Encoders of one patient and resolution, and the targets that all of them are scored on.

    An encoder that learned from every target is scored as the user asked, and its record says so.
    """

    def __init__(
        self, encoders: list[TrainedEncoder], source: ArraySource, limit: int | None
    ) -> None:
        self.encoders, first = encoders, encoders[0]
        self.patient, self.resolution, self.device = first.patient, first.resolution, first.device
        self.simulator = first.simulator
        offered = Targets.load(source, "test", first.frame())[:limit]
        self._notes: dict[TrainedEncoder, Record] = {}
        seen_by_any = np.zeros(len(offered), bool)
        for encoder in encoders:
            if (seen := _seen(encoder.run, offered, source)) is None:
                self._notes[encoder] = {"split": "unknown", "note": NOT_ON_RECORD}
            elif seen.all():
                self._notes[encoder] = {"split": "train", "note": "trained on these targets"}
            else:
                seen_by_any |= seen
        if seen_by_any.all():
            raise RetinaError(
                f"Between them, these runs were trained on all of {offered.name}. "
                "Score them one at a time, or on other pictures."
            )
        self.targets = offered[~seen_by_any]
        self._about = {
            "targets": len(self.targets),
            "left_out": int(seen_by_any.sum()),
            "scored_on": digest([self.targets.content, self.patient.label, self.resolution])[:8],
        }

    @classmethod
    def for_runs(
        cls, runs: Sequence[EncoderRun], source: ArraySource | None, limit: int | None, device: str
    ) -> list["SharedTargets"]:
        groups: dict[object, list[TrainedEncoder]] = {}
        for run in runs:
            groups.setdefault((run.patient, run.resolution), []).append(TrainedEncoder(run, device))
        return [
            cls(group, DEFAULT if source is None else source, limit) for group in groups.values()
        ]

    def score(self, perceive: Perceive) -> Record:
        return score(perceive, self.targets, self.resolution, self.device)

    def record(self, subject: TrainedEncoder | str, measured: Record) -> Record:
        """The record of an encoder, or of a reference with that name."""
        body = {"patient": self.patient.label, "resolution": self.resolution} | measured
        if isinstance(subject, TrainedEncoder):
            body |= self._notes.get(subject, {}) | self._about
            return subject.run.record(self.targets.name, body)
        heading = {"run": None, "model": subject, "data": self.targets.name}
        return heading | {"seed": None, "params": None} | body | self._about


def _seen(run: EncoderRun, targets: Targets, source: ArraySource) -> np.ndarray | None:
    """Which of `targets` the run learned from, or None if that cannot be told."""
    both_built_in = run.facts.data in BUILT_IN and targets.name in BUILT_IN
    if run.encoder_class.learns_from_pairs or both_built_in:
        return np.zeros(len(targets), bool)
    if fingerprints := run.seen():
        return found_among(targets.sketches(), fingerprints["pictures"])
    # Format 1 kept no sketches: only the name of its training set, and a digest of the whole.
    if run.facts.data in BUILT_IN:
        with suppress(RetinaError):
            known = Targets.built_in(run.facts.data, "train").sketches()
            return found_among(targets.sketches(), known)
    if targets.name in BUILT_IN:
        return np.zeros(len(targets), bool)
    whole = Targets.load(source, "train", kept_frame(run.resolution, run.patient.layout.aspect))
    return np.ones(len(targets), bool) if whole.content == run.settings.targets else None
