"""Grey video in and out, streamed through the ffmpeg that imageio-ffmpeg brings."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from retina_cli.core.errors import RetinaError, reading


def _ffmpeg(*arguments: object, **streams: Any) -> "subprocess.Popen[bytes]":
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "error", *map(str, arguments)]
    return subprocess.Popen(command, **streams)


def read_grey(path: Path, most_rows: int, pixels_per_block: int) -> Iterator[np.ndarray]:
    """Blocks (N, H, W) of uint8 frames, upright and with square pixels, each frame once."""
    scale = f"scale=w='round(min(ih,{most_rows})*dar)':h='min(ih,{most_rows})':flags=area"
    output = [
        "-vf",
        scale,
        "-fps_mode",
        "passthrough",
        "-pix_fmt",
        "gray",
        "-f",
        "yuv4mpegpipe",
        "-",
    ]
    # imageio's own reader would take a damaged file's early end for the video's end.
    with (
        _ffmpeg(
            "-xerror",
            "-i",
            path.absolute(),
            *output,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as decoder,
    ):
        assert decoder.stdout
        if header := decoder.stdout.readline().split():
            width, height = int(header[1][1:]), int(header[2][1:])
            record = np.dtype([("marker", "S6"), ("pixels", np.uint8, (height, width))])
            count = max(1, pixels_per_block // record.itemsize)
            while raw := decoder.stdout.read(count * record.itemsize):
                yield np.frombuffer(raw, record, len(raw) // record.itemsize)["pixels"]
        if decoder.wait():
            raise RetinaError(f"Cannot read {path} as a video. It is damaged, cut off, or is none.")


def frame_rate(path: Path) -> float:
    with reading(path, "a video"), closing(imageio_ffmpeg.read_frames(path.absolute())) as frames:
        return next(frames)["fps"]


@contextmanager
def grey_writer(
    path: Path, size: tuple[int, int], rate: float, stamp: str = ""
) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that takes blocks (N, H, W) of uint8 frames. They are enlarged to `size`."""
    codec = (
        "-pix_fmt gray" if path.suffix.lower() == ".gif" else "-pix_fmt yuv420p -preset ultrafast"
    )
    encoder = None

    def write(frames: np.ndarray) -> None:
        nonlocal encoder
        if encoder is None:
            source = f"-f rawvideo -pix_fmt gray -s {frames.shape[2]}x{frames.shape[1]} -r {rate}"
            options = f"-y {source} -i - -vf scale={size[0]}:{size[1]}:flags=neighbor {codec}"
            options += f" -metadata comment={stamp}"
            encoder = running.enter_context(
                _ffmpeg(*options.split(), path.absolute(), stdin=subprocess.PIPE)
            )
        assert encoder.stdin
        encoder.stdin.write(frames.tobytes())

    try:
        with ExitStack() as running:
            yield write
    except BrokenPipeError:
        if not (encoder and encoder.returncode):
            raise
    if encoder and encoder.returncode:
        raise RetinaError("ffmpeg could not write the preview. Is the disk full?")
