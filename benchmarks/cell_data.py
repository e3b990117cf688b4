"""A recording as plain arrays, so that every rival learns from and is scored on the same bins."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_cli import Recording
from retina_cli.core.settings import Settings
from retina_cli.ganglion.data.missing import correlations
from retina_cli.ganglion.data.splits import trials_between
from retina_cli.ganglion.data.windows import usable
from retina_cli.ganglion.data.writing import RecordingSource, Trial, write_recording

# `retina eval` takes this many bins of each trial as history only, or more if a run needs them.
HISTORY = 40


class Split(NamedTuple):
    """The trials of one split, end to end."""

    frames: np.ndarray
    """(T, H, W, channels), one for each bin."""
    responses: np.ndarray
    """(T, cells). NaN where they are not known, and in the history at the start of each trial."""

    def r(self, predicted: np.ndarray) -> np.ndarray:
        return correlations(predicted, self.responses)


class Splits(NamedTuple):
    train: Split
    val: Split
    test: Split

    @classmethod
    def of(cls, recording: Recording, history: int = HISTORY) -> "Splits":
        return cls(*(_read(recording, name, history) for name in cls._fields))

    def of_cells(self, cells: np.ndarray) -> "Splits":
        return Splits(*(Split(each.frames, each.responses[:, cells]) for each in self))


def _read(recording: Recording, split: str, history: int) -> Split:
    ranges = usable(recording.bin_splits[split], history, split)
    frames = np.concatenate([recording.frames_by_bin[start:stop] for start, stop in ranges])
    responses = [recording.responses[start:stop].astype(np.float32) for start, stop in ranges]
    for trial in responses:
        trial[:history] = np.nan
    return Split(frames.reshape(*frames.shape[:3], -1), np.concatenate(responses))


def with_cells(recording: Recording, cells: np.ndarray, output: Path) -> Recording:
    """A store with the same frames and splits, and only those cells."""
    bins = recording.bins_per_frame
    trials = [
        Trial(
            stop - start,
            recording.frames.part(start, stop).__getitem__,
            recording.responses[bins * start : bins * stop][:, cells].__getitem__,
        )
        for start, stop in trials_between(recording.array("borders").tolist())
    ]
    source = RecordingSource(
        trials, recording.frame_rate, recording.units, bins_per_frame=bins, levels=recording.levels
    )
    store = Recording(write_recording(output, Settings(), lambda: source, force=False)).store
    store.facts["splits"] = recording.splits
    store.save()
    return Recording(output)
