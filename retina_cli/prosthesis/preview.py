"""Each target beside its percept, as a video or a sheet of pictures."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from retina_cli.core.errors import RetinaError, UsageError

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
    import subprocess

    from imageio_ffmpeg import get_ffmpeg_exe

    encoder: subprocess.Popen[bytes] | None = None

    def show(targets: np.ndarray, percepts: np.ndarray) -> None:
        nonlocal encoder
        frames = _side_by_side(targets, percepts)
        if encoder is None:
            source = f"-f rawvideo -pix_fmt gray -s {frames.shape[2]}x{frames.shape[1]} -r {frame_rate} -i -"
            codec = (
                "-pix_fmt gray"
                if path.suffix.lower() == ".gif"
                else "-pix_fmt yuv420p -preset ultrafast"
            )
            command = f"-y -v error {source} -vf scale={2 * width}:{HEIGHT}:flags=neighbor {codec}"
            encoder = subprocess.Popen(
                [get_ffmpeg_exe(), *command.split(), path.absolute()], stdin=subprocess.PIPE
            )
        assert encoder.stdin
        encoder.stdin.write(frames.data)

    try:
        yield show
    finally:
        if encoder:
            encoder.communicate()
            if encoder.returncode:
                raise RetinaError("ffmpeg could not write the preview. Is the disk full?")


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
