"""Each target beside its percept, as a video or a sheet of pictures."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from retina_cli.core.errors import UsageError
from retina_cli.core.reading import video

HEIGHT = 224
MOST_ON_A_SHEET, SHEET_COLUMNS = 24, 3
GAP = 8

Show = Callable[[np.ndarray, np.ndarray], None]


def preview_writer(path: Path, aspect: float, frame_rate: float) -> AbstractContextManager[Show]:
    """Gives a function to call with blocks of targets and percepts."""
    width = 2 * round(HEIGHT * min(max(aspect, 0.25), 4) / 2)
    if path.suffix.lower() in (".mp4", ".gif"):
        return _video(path, width, frame_rate)
    if path.suffix.lower() in (".png", ".jpg", ".jpeg"):
        return _sheet(path, width)
    raise UsageError("--preview must end in .mp4, .gif, .png or .jpg.")


def _side_by_side(targets: np.ndarray, percepts: np.ndarray) -> np.ndarray:
    return (255 * np.concatenate([targets, percepts], axis=2).clip(0, 1)).round().astype(np.uint8)


@contextmanager
def _video(path: Path, width: int, frame_rate: float) -> Iterator[Show]:
    with video.grey_writer(path, (2 * width, HEIGHT), frame_rate) as write:
        yield lambda targets, percepts: write(_side_by_side(targets, percepts))


@contextmanager
def _sheet(path: Path, width: int) -> Iterator[Show]:
    pairs: list[np.ndarray] = []
    yield lambda targets, percepts: pairs.extend(
        _side_by_side(targets, percepts)[: MOST_ON_A_SHEET - len(pairs)]
    )
    columns, across, down = min(len(pairs), SHEET_COLUMNS), 2 * width + GAP, HEIGHT + GAP
    sheet = Image.new("L", (columns * across - GAP, -(-len(pairs) // columns) * down - GAP), 255)
    for index, pair in enumerate(pairs):
        enlarged = Image.fromarray(pair).resize((2 * width, HEIGHT), Image.Resampling.NEAREST)
        sheet.paste(enlarged, (index % columns * across, index // columns * down))
    sheet.save(path)
