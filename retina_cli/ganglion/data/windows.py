"""The window of frames that predicts a response, and batches of such windows.

A batch is a few clips, each holding a run of neighbouring windows, so that models can share the
work on the frames that those windows share. A clip lies within one range of one split.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges

MAX_HISTORY = 1000


class Window(NamedTuple):
    """The `history` bins that predict the response at t. The newest is t - `first_lag`."""

    history: int
    first_lag: int

    @property
    def warm_up(self) -> int:
        """How many rows at a trial's start have no prediction."""
        return self.history + self.first_lag - 1

    def frames_for(self, rows: slice) -> slice:
        return slice(rows.start - self.warm_up, rows.stop - self.first_lag)


class Clips(NamedTuple):
    frames: np.ndarray
    """(N, history + run - 1, H, W), and then the channels of a colour movie."""
    responses: np.ndarray
    """(N, run, cells)"""


def usable(ranges: Ranges, warm_up: int, split: str, owner: object = None) -> Ranges:
    """The ranges that have a row to predict. `owner` names their recording in the error."""
    if kept := [[start, stop] for start, stop in ranges if stop - start > warm_up]:
        return kept
    longest = max((stop - start for start, stop in ranges), default=0)
    where = f"the {split} split" + (f" of {owner}" if owner else "")
    raise RetinaError(
        f"The history does not fit {where}: a prediction needs {warm_up + 1} frames, and the "
        f"longest trial has {longest}. Lower --history."
    )


def first_frames(ranges: Ranges, count: int) -> Ranges:
    kept = []
    for start, stop in ranges:
        if count > 0:
            kept.append([start, min(stop, start + count)])
        count -= stop - start
    return kept


def spread_sample(ranges: Ranges, count: int, piece: int) -> Ranges:
    """About `count` frames, in pieces of at most `piece` from all over the ranges."""
    pieces = [
        [at, min(at + piece, stop)] for start, stop in ranges for at in range(start, stop, piece)
    ]
    return evenly_chosen(pieces, count)


def evenly_chosen(pieces: Ranges, count: int) -> Ranges:
    """Whole pieces that hold about `count` frames."""
    total = sum(stop - start for start, stop in pieces)
    chosen = np.linspace(0, len(pieces) - 1, max(1, round(len(pieces) * min(1, count / total))))
    return [pieces[index] for index in chosen.round().astype(int)]


class Windows:
    """The training batches of a recording. `run` is the number of windows in a clip."""

    def __init__(
        self, recording: Recording, ranges: Ranges, window: Window, run: int, batch_size: int
    ) -> None:
        self.recording, self.window = recording, window
        bounds = np.array(usable(ranges, window.warm_up, "training"))
        lengths = bounds[:, 1] - bounds[:, 0] - window.warm_up
        self.run = min(run, batch_size, int(np.median(lengths)))
        self._bounds = bounds[lengths >= self.run]
        self._runs_in = -(-lengths[lengths >= self.run] // self.run)
        self.clips_per_batch = min(max(1, batch_size // self.run), int(self._runs_in.sum()))
        self.steps_per_epoch = int(self._runs_in.sum()) // self.clips_per_batch

    @property
    def batch_size(self) -> int:
        return self.run * self.clips_per_batch

    def clip_starts(self, seed: int, epoch: int) -> np.ndarray:
        """(steps, clips): each range is tiled with runs, from a new offset in every epoch."""
        random = np.random.default_rng([seed, epoch])
        starts = []
        for (start, stop), count in zip(self._bounds, self._runs_in, strict=True):
            tiles = (
                start
                + self.run * np.arange(count)
                + random.integers(-self.run // 2, self.run // 2 + 1)
            )
            starts.append(tiles.clip(start, stop - self.window.warm_up - self.run))
        shuffled = random.permutation(np.concatenate(starts))
        return shuffled[: self.steps_per_epoch * self.clips_per_batch].reshape(
            self.steps_per_epoch, -1
        )

    def batches(self, seed: int, epoch: int, skip: int = 0) -> Iterator[Clips]:
        for starts in self.clip_starts(seed, epoch)[skip:]:
            yield Clips(
                self.recording.frames_by_bin.gather(starts, self.window.history + self.run - 1),
                self.recording.responses.gather(starts + self.window.warm_up, self.run),
            )
