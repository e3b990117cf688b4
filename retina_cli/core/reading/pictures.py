"""Any picture or video file, frame by frame."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.picture_kinds import reader_for
from retina_cli.core.reading.samples import Levels, Picture, narrowest, to_unit_range

PIXELS_PER_BLOCK = 1 << 21
# ITU-R BT.601
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class GreyBlock(NamedTuple):
    frames: np.ndarray
    """(N, H, W) in [0, 1]."""
    seconds: np.ndarray
    """How long each is shown, or NaN where the file does not say."""


def read_frames(path: Path, rows: int | None = None) -> Iterator[Picture]:
    """With `rows`, decoders may shrink a frame down to that and drop its colour, to save time."""
    reader = reader_for(path)
    if reader == "video":
        from retina_cli.core.reading.video import read_video

        frames = read_video(path, rows)
    elif reader == "tiff":
        from retina_cli.core.reading.tiff import read_tiff

        frames = read_tiff(path)
    else:
        from retina_cli.core.reading.stills import read_stills

        frames = read_stills(path, rows)
    if (first := next(frames, None)) is None:
        raise RetinaError(f"{path} holds no frame.")
    yield first
    yield from frames


def read_grey(path: Path, rows: int) -> Iterator[GreyBlock]:
    """The frames in blocks of bounded size. `rows` is as for `read_frames`."""
    frames = read_frames(path, rows)
    start = list(islice(frames, 2))
    levels: dict[tuple[Levels, ...], Levels] = {}
    for block in _blocks(chain(start, frames)):
        if (ranges := block[0].ranges) not in levels:
            # The whole file decides, so that a dark frame of a movie is not taken for a mask.
            whole = start if len(start) == 1 else read_frames(path, rows)
            levels[ranges] = narrowest(ranges, (picture.values for picture in whole))
        values = to_unit_range(np.stack([each.values for each in block]), levels[ranges], path)
        seconds = np.array([each.seconds for each in block], float)
        yield GreyBlock(_luma(values) if values.ndim == 4 else values, seconds)


def _luma(colours: np.ndarray) -> np.ndarray:
    """Written around green, so that a grey pixel keeps its value exactly."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    return green + LUMA[0] * (red - green) + LUMA[2] * (blue - green)


def _blocks(pictures: Iterator[Picture]) -> Iterator[list[Picture]]:
    """Runs of frames that have one shape and one range."""
    block: list[Picture] = []
    for picture in pictures:
        if block and (
            (picture.values.shape, picture.ranges) != (block[0].values.shape, block[0].ranges)
            or (len(block) + 1) * picture.values.size > PIXELS_PER_BLOCK
        ):
            yield block
            block = []
        block.append(picture)
    yield block
