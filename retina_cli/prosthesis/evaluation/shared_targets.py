"""The targets that score a group of encoders, less the pictures that any of them learned from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import Tensor

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.files import digest
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.data.sketches import found_among
from retina_cli.prosthesis.data.targets import BUILT_IN, DEFAULT, Targets, kept_frame
from retina_cli.prosthesis.evaluation.naming import patient_name, setting
from retina_cli.prosthesis.evaluation.scores import score
from retina_cli.prosthesis.evaluation.transfer import encoder_for, on_field, resolution_for
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator
from retina_cli.prosthesis.runs import EncoderRun

Perceive = Callable[[Tensor], Tensor]
"""Targets to the percepts that they end up as."""

NOT_ON_RECORD = "its training pictures are not on record"


class SharedTargets:
    """Encoders that serve one patient at one resolution, and the targets that score all of them.

    An encoder that learned from every target is scored as the user asked, and its record says so.

    Arguments:
        name: What records call the patient.
        rivals: Other patients' runs too, if all are to be ranked on one field.
    """

    def __init__(
        self,
        runs: Sequence[EncoderRun],
        patient: Patient,
        resolution: int,
        source: ArraySource,
        limit: int | None,
        device: str,
        name: str,
        rivals: Sequence[EncoderRun] = (),
    ) -> None:
        self.simulator = TorchSimulator(patient, resolution)
        self.encoders = [encoder_for(run, device, patient, resolution) for run in runs]
        self.patient, self.resolution, self.device = patient, resolution, self.encoders[0].device
        offered = Targets.load(source, "test", Frame(resolution, patient.layout.aspect))[:limit]
        self._notes: dict[Path, Record] = {}
        seen_by_any = np.zeros(len(offered), bool)
        for run in rivals or runs:
            if (seen := _seen(run, offered, source)) is None:
                self._notes[run.path] = {"split": "unknown", "note": NOT_ON_RECORD}
            elif seen.all():
                self._notes[run.path] = {"split": "train", "note": "trained on these targets"}
            else:
                seen_by_any |= seen
        if seen_by_any.all():
            raise RetinaError(
                f"Between them, these runs were trained on all of {offered.name}. "
                "Score them one at a time, or on other pictures."
            )
        self.targets = offered[~seen_by_any]
        self.shares_field = bool(rivals)
        ground = patient.layout.field.tolist() if rivals else patient.label
        self._setting = setting(name, patient, resolution)
        self._about = {
            "targets": len(self.targets),
            "left_out": int(seen_by_any.sum()),
            "scored_on": digest([self.targets.content, ground, self.resolution])[:8],
        }

    @classmethod
    def for_runs(
        cls,
        runs: Sequence[EncoderRun],
        source: ArraySource | None,
        limit: int | None,
        device: str,
        *,
        patient: PatientSource | None = None,
        resolution: int | None = None,
        field: Sequence[float] | None = None,
    ) -> list["SharedTargets"]:
        """Each run keeps its own patient, resolution and field, but for those that are given."""
        other = None if patient is None else Patient.load(patient)
        served = [on_field(other or run.patient, field) for run in runs]
        sizes = list(map(resolution_for, runs, served, strict=True))
        if resolution is not None or field:
            sizes = [max(sizes) if resolution is None else resolution] * len(runs)
        groups: dict[tuple[Patient, int], list[EncoderRun]] = {}
        for run, person, size in zip(runs, served, sizes, strict=True):
            groups.setdefault((person, size), []).append(run)
        source, rivals = DEFAULT if source is None else source, runs if field else ()
        return [
            cls(group, *key, source, limit, device, patient_name(other or group[0].patient), rivals)
            for key, group in groups.items()
        ]

    def score(self, perceive: Perceive) -> Record:
        return score(perceive, self.targets, self.resolution, self.device)

    def record(self, subject: TrainedEncoder | str, measured: Record) -> Record:
        """The record of an encoder, or of a reference with that name."""
        body = self._setting | measured
        if isinstance(subject, TrainedEncoder):
            body |= self._notes.get(subject.run.path, {}) | self._about
            return subject.run.record(self.targets.name, body)
        heading = {"run": None, "model": subject, "data": self.targets.name}
        return heading | {"seed": None, "params": None} | body | self._about


def _seen(run: EncoderRun, targets: Targets, source: ArraySource) -> np.ndarray | None:
    """Which of `targets` the run learned from, or None if that cannot be told."""
    both_built_in = run.facts.data in BUILT_IN and targets.name in BUILT_IN
    if run.encoder_class.learns_from_pairs or run.encoder_class.searches or both_built_in:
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
