"""Running a model over a movie of any length, in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.reading.arrays import spans
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.models.base import CellModel

PIXELS_PER_BATCH = 640_000


def outputs(model: CellModel, movie: Any, first: int, scaled: bool = False) -> Iterator[Tensor]:
    """Blocks (rows, cells) of the responses at frames `first` and later of a sliceable movie."""
    history, device = model.history, model.pixel_shift.device
    windows = max(1, PIXELS_PER_BATCH // (model.shape.height * model.shape.width))
    stretch = min(model.stretch, max(16, windows)) if not model.needs_fields else model.stretch
    for rows in spans(
        len(movie) - first, stretch * max(1 + model.needs_fields, windows // stretch)
    ):
        frames = torch.from_numpy(movie[first + rows.start - history : first + rows.stop - 1]).to(
            device
        )
        whole, rest = divmod(rows.stop - rows.start, stretch)
        clips = (
            [frames.unfold(0, history + stretch - 1, stretch).permute(0, 3, 1, 2)] if whole else []
        )
        clips += [frames[None, whole * stretch :]] if rest else []
        with torch.no_grad():
            block = torch.cat(
                [(model.scaled if scaled else model)(clip).flatten(0, 1) for clip in clips]
            )
        yield block


def over_ranges(
    model: CellModel, recording: Recording, ranges: Ranges, skip: int, scaled: bool = False
) -> Tensor:
    """Outputs for all but the first `skip` frames of each range."""
    blocks = [
        block
        for start, stop in ranges
        for block in outputs(model, recording.movie(start, stop), skip, scaled)
    ]
    return torch.cat(blocks)


def responses_over(recording: Recording, ranges: Ranges, skip: int) -> np.ndarray:
    return np.concatenate([recording.responses[start + skip : stop] for start, stop in ranges])
