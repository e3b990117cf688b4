"""The frames that score a cell model: the same for its rivals, less any that one has learned."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.files import digest
from retina_cli.ganglion.data import splits
from retina_cli.ganglion.data.fingerprints import SeenData, fingerprint
from retina_cli.ganglion.data.recordings import Recording, distinct_names
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import usable
from retina_cli.ganglion.evaluation.noise import NoisyMovie
from retina_cli.ganglion.evaluation.scores import cell_scores
from retina_cli.ganglion.inference.batches import responses_over
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.models.readout import DEFAULT_HISTORY
from retina_cli.ganglion.runs import CellRun

# What a run must not have learned from, for a score on each split to be fair.
HELD_OUT_FROM = {"test": ("train", "val"), "val": ("train",)}
# A trial of which this share is known goes whole: its quiet ends are too plain to be recognised.
KNOWN_TRIAL = 0.9
VALUES_SCORED_AT_ONCE = 1 << 19
NOT_ON_RECORD = "its training frames are not on record"
REPEATED_MOVIE = "the movie was also shown in training, and the responses are taken to be new"


@dataclass
class ScoredFrames:
    """A model, and the frames that score it."""

    model: TrainedModel
    recording: Recording
    name: str
    """What records call the recording."""
    split: str
    ranges: Ranges
    skip: int
    """The first frames of each range, which are only history."""
    kept: np.ndarray
    """Which of the other frames count, with the ranges end to end."""
    note: str | None

    @classmethod
    def for_runs(
        cls, runs: Sequence[CellRun], data: Path | None, device: str, split: str = "test"
    ) -> list["ScoredFrames"]:
        """One for each session of each run."""
        return [entry for entries in cls.by_run(runs, data, device, split) for entry in entries]

    @classmethod
    def by_run(
        cls, runs: Sequence[CellRun], data: Path | None, device: str, split: str
    ) -> list[list["ScoredFrames"]]:
        if split not in splits.NAMES:
            raise UsageError(unknown("split", split, splits.NAMES))
        sessions = [TrainedModel.sessions(run, data, device) for run in runs]
        groups: dict[object, tuple[Recording, list[TrainedModel]]] = {}
        for model in chain.from_iterable(sessions):
            recording = model.recording(data)
            key = (recording.identity, recording.split_identity)
            groups.setdefault(key, (recording, []))[1].append(model)
        names = distinct_names([recording for recording, _ in groups.values()])
        scored = {}
        for name, (recording, rivals) in zip(names, groups.values(), strict=True):
            ranges, skip = _frames_for_all(recording, split, rivals)
            seen = [_seen(model, recording, split, ranges, skip) for model in rivals]
            kept = ~np.any([frames for frames, _ in seen], axis=0)
            if not kept.any():
                culprit = rivals[np.argmax([frames.sum() for frames, _ in seen])].run.path
                raise RetinaError(
                    f"{culprit} has learned from all the {split} frames of {recording.path}. "
                    "Import a test clip that is not training data, or train on this recording."
                )
            for model, (_, note) in zip(rivals, seen, strict=True):
                scored[model] = cls(model, recording, name, split, ranges, skip, kept, note)
        return [[scored[model] for model in models] for models in sessions]

    @property
    def identity(self) -> str:
        """Two scores compare only if they agree in this."""
        frames = [self.ranges, self.skip, zlib.crc32(self.kept.data)]
        return digest([self.recording.identity.model_dump(), frames])[:8]

    def record(self, measured: Record) -> Record:
        count = int(self.kept.sum())
        about = {"frames": count, "left_out": len(self.kept) - count, "scored_on": self.identity}
        name = "unknown" if self.note == NOT_ON_RECORD else self.split
        split = {} if name == "test" else {"split": name}
        note = {"note": self.note} if self.note else {}
        return self.model.run.record(self.name, split | measured | note | about)

    def recorded(self) -> np.ndarray:
        return responses_over(self.recording, self.ranges, self.skip)[self.kept]

    def predicted(self, sigma: float = 0, seed: int = 0) -> np.ndarray:
        parts, levels = [], self.model.levels_of(self.recording)
        for start, stop in self.ranges:
            movie = self.recording.frames_by_bin.part(start, stop)
            shown = NoisyMovie(movie, levels, sigma, seed) if sigma else movie
            parts.append(np.concatenate(list(self.model.respond(shown, levels)))[self.skip :])
        return np.concatenate(parts)[self.kept]

    def scores(self, sigma: float = 0, seed: int = 0) -> dict[str, np.ndarray]:
        recording = self.recording
        repeats = recording.repeats if self.split == "test" else None
        to_counts = {"counts": 1, "rates": 1 / recording.bin_rate}.get(recording.units)
        predicted, recorded = self.predicted(sigma, seed), self.recorded()

        def scores_of(cells: slice) -> dict[str, np.ndarray]:
            own = None if repeats is None else repeats[:, self.skip :, cells][:, self.kept]
            return cell_scores(predicted[:, cells], recorded[:, cells], own, to_counts)

        # A few cells at a time, since scoring makes many copies of their repeats.
        values_a_cell = len(recorded) * (1 if repeats is None else len(repeats))
        groups = spans(len(recording.cells), VALUES_SCORED_AT_ONCE // values_a_cell)
        parts = list(map(scores_of, groups))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _frames_for_all(
    recording: Recording, split: str, models: list[TrainedModel]
) -> tuple[Ranges, int]:
    """The ranges, and a start that suits every model. Where there is room it suits the default
    history too, so that a score does not depend on which other runs were named."""
    ranges, skip = recording.bin_splits[split], max(model.warm_up for model in models)
    if max((stop - start for start, stop in ranges), default=0) > 2 * DEFAULT_HISTORY:
        skip = max(skip, DEFAULT_HISTORY)
    return usable(ranges, skip, split), skip


def _seen(
    model: TrainedModel, recording: Recording, split: str, ranges: Ranges, skip: int
) -> tuple[np.ndarray, str | None]:
    """Which of the scored frames the model has learned from, and what its record should note."""
    run, nothing = model.run, np.zeros(sum(stop - start - skip for start, stop in ranges), bool)
    own_splits = {session.identity.content: session.split for session in run.all_sessions}
    own_split = own_splits.get(recording.store.content)
    own_recording = own_split is not None
    if split == "train":
        return nothing, "trained on these frames" if own_recording else None
    if split == "val" and own_recording and own_split != recording.split_identity:
        raise RetinaError(f"{recording.path} was split anew after {run.path} was trained on it.")
    if (prints := run.seen()) is None:
        # Format 1 kept no fingerprints, so they are taken from the recording, if that is left.
        if (original := recording if own_recording else run.find_recording(model.session)) is None:
            return nothing, NOT_ON_RECORD
        prints = fingerprint(
            original, {name: original.bin_splits[name] for name in ("train", "val")}
        )
    known, seen, shown = SeenData(prints, HELD_OUT_FROM[split]), [], []
    repeats = recording.repeats if split == "test" else None
    for start, stop in ranges:
        frames, movie = known.in_range(recording, start, stop, own_recording or repeats is not None)
        if repeats is not None:
            frames |= np.any([known.in_responses(each) for each in repeats], axis=0)
        seen.append((frames | (frames.mean() >= KNOWN_TRIAL))[skip:])
        shown.append(movie[skip:] & ~seen[-1])
    repeats_training = np.concatenate(shown).mean() > 0.5
    return np.concatenate(seen), REPEATED_MOVIE if repeats_training else None
