"""The recordings that a model is to learn from, and whether they can share a core."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.ganglion.data.faults import check_usable
from retina_cli.ganglion.data.recordings import Recording, RecordingIdentity
from retina_cli.ganglion.data.sampling import check_alike
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import Windows, first_frames, usable
from retina_cli.ganglion.filters.cells import room_for_history
from retina_cli.ganglion.models.base import CellModel, CellOptions
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.runs import CellRun, SessionFacts

FIXED_WINDOW = (
    "This model keeps its window in frames. Use --model subunit, whose core is resampled."
)


def open_recordings(paths: Sequence[Path]) -> list[Recording]:
    recordings = [Recording(path) for path in paths]
    for first, second in combinations(recordings, 2):
        if first.store.content == second.store.content:
            raise UsageError(
                f"{first.path} and {second.path} are the same recording. Give it once."
            )
    return recordings


def session_of(recording: Recording, options: CellOptions, history: int) -> Session:
    _, height, width, *colours = recording.frames.shape
    is_trace = recording.units == "trace"
    return Session(
        height=height,
        width=width,
        channels=colours[0] if colours else 1,
        cells=len(recording.cells),
        frame_rate=recording.bin_rate,
        history=history,
        room=room_for_history(recording, training_ranges(recording, options)),
        first_lag=options.first_lag,
        loss=options.loss or ("gaussian" if is_trace else "poisson"),
        signed=is_trace,
    )


def check_shared_core(
    kind: type[CellModel],
    recordings: Sequence[Recording],
    sessions: Sequence[Session],
    parent: CellRun | None,
) -> None:
    """A core's weights are laid out in colours, in pixels and perhaps in frames."""
    members: list[tuple[Path, RecordingIdentity, Session]] = []
    if parent:
        members += [(parent.path, each.identity, each.shape) for each in parent.all_sessions]
    for recording, session in zip(recordings, sessions, strict=True):
        ours = recording.identity
        for path, theirs, shape in members:
            both = f"{path} and {recording.path}"
            if shape.channels != session.channels:
                raise RetinaError(
                    f"{both} do not match in their colour channels: {shape.channels} and "
                    f"{session.channels}. Import one channel of each with --channel."
                )
            check_alike(both, "microns a pixel", theirs.pixel_um, ours.pixel_um)
            if not kind.takes_any_rate:
                check_alike(both, "frame rate", theirs.frame_rate, ours.frame_rate, FIXED_WINDOW)
                bins = theirs.bins_per_frame, ours.bins_per_frame
                check_alike(both, "bins per frame", *bins, FIXED_WINDOW)
        members.append((recording.path, ours, session))


def training_ranges(recording: Recording, options: CellOptions) -> Ranges:
    """In bins."""
    ranges = recording.bin_splits["train"]
    if options.train_minutes:
        return first_frames(ranges, round(options.train_minutes * 60 * recording.bin_rate))
    return ranges


@dataclass
class TrainingData:
    """What one session is trained and validated on. Ranges are in bins."""

    recording: Recording
    training: Ranges
    validation: Ranges
    windows: Windows

    @classmethod
    def of(cls, recording: Recording, session: Session, options: CellOptions) -> "TrainingData":
        """Refuses a recording that the session's window does not suit."""
        check_usable(recording)
        warm_up, path = session.window.warm_up, recording.path
        training = usable(training_ranges(recording, options), warm_up, "training", path)
        validation = usable(recording.bin_splits["val"], warm_up, "validation", path)
        windows = Windows(recording, training, session.window, options.run, options.batch_size)
        if windows.batch_size < 2:
            raise RetinaError(f"{path} has one window to train on. Lower --history.")
        return cls(recording, training, validation, windows)

    def facts(self, name: str) -> SessionFacts:
        recording, bins = self.recording, sum(stop - start for start, stop in self.training)
        return SessionFacts(
            name=name,
            paths=(str(recording.path.resolve()), os.path.relpath(recording.path)),
            cells=recording.cells,
            pixel_type=recording.facts.source_type or recording.facts.pixel_type,
            synthetic=recording.synthetic,
            train_minutes=round(bins / 60 / recording.bin_rate, 2),
        )
