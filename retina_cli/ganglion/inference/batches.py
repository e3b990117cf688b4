"""Running a model over a movie of any length, in bounded memory."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.reading.arrays import spans
from retina_cli.core.training.devices import full_precision
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.models.base import CellModel

PIXELS_PER_BATCH = 640_000
# A GPU needs batches this many times as large to keep it busy.
GPU_FACTOR = 8
# Below this many windows in a clip, the fast paths gain little.
FEWEST_WINDOWS = 16


class Movie(Protocol):
    """Frames (T, H, W), or (T, H, W, channels), that are read a slice at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def outputs(model: CellModel, movie: Movie, first: int, in_units: bool = True) -> Iterator[Tensor]:
    """Blocks (rows, cells) of the responses at frames `first` and later, for one session."""
    window, readout = model.window, model.readout()
    room = PIXELS_PER_BATCH * (1 if readout.device.type == "cpu" else GPU_FACTOR)
    windows = max(1, room // readout.session.frame_size)
    if model.is_local:  # Its memory hardly grows with the frame, and each core needs a clip.
        run, fewest_clips = model.windows_per_clip, 2
    else:
        run, fewest_clips = min(model.windows_per_clip, max(FEWEST_WINDOWS, windows)), 1
    respond = model if in_units else model.output
    for rows in spans(movie.shape[0] - first, run * max(fewest_clips, windows // run)):
        frames = movie[window.frames_for(slice(first + rows.start, first + rows.stop))]
        pixels = torch.from_numpy(frames).to(readout.device)
        whole, rest = divmod(rows.stop - rows.start, run)
        clips = [pixels.unfold(0, window.history + run - 1, run).movedim(-1, 1)] if whole else []
        clips += [pixels[None, whole * run :]] if rest else []
        with torch.no_grad(), full_precision(pixels):
            block = torch.cat([respond(clip).flatten(0, 1) for clip in clips])
        yield block


def over_ranges(
    model: CellModel, recording: Recording, ranges: Ranges, skip: int, in_units: bool = True
) -> Tensor:
    """Outputs for all but the first `skip` frames of each range."""
    movies = (recording.frames_by_bin.part(start, stop) for start, stop in ranges)
    return torch.cat([block for movie in movies for block in outputs(model, movie, skip, in_units)])


def responses_over(recording: Recording, ranges: Ranges, skip: int) -> np.ndarray:
    return np.concatenate([recording.responses[start + skip : stop] for start, stop in ranges])
