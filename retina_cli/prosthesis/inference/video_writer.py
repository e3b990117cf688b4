"""Grey MP4 and GIF files whose frames each last as long as they are told to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np


@contextmanager
def grey_writer(
    path: Path, size: tuple[int, int], stamp: str = ""
) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
    """Gives a function that takes uint8 frames (N, H, W), and the seconds that each is shown.

    The frames are enlarged to `size`, which is (width, height).
    """
    gif = path.suffix.lower() == ".gif"
    # A GIF counts hundredths of a second, and players slow down a frame of less than two.
    tick, least_ticks = (Fraction(1, 100), 2) if gif else (Fraction(1, 90_000), 1)
    clock, free_from, held = 0.0, 0, None
    scaler = av.video.reformatter.VideoReformatter()

    def mux(packets: list[av.Packet]) -> None:
        """A packet is held back until the next, whose time gives its duration."""
        nonlocal held
        for packet in packets:
            release(packet.pts)
            held = packet

    def release(until: Any) -> None:
        if held is not None:
            held.duration = until - held.pts
            container.mux(held)

    def write(frames: np.ndarray, seconds: np.ndarray) -> None:
        nonlocal clock, free_from
        for values, duration in zip(frames, seconds, strict=True):
            start, clock = round(clock / tick), clock + float(duration)
            if start < free_from:
                continue
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(values), "gray"),
                *size,
                stream.codec_context.pix_fmt,
                interpolation="POINT",
                src_color_range="JPEG",
                dst_color_range="JPEG" if gif else "MPEG",
            )
            frame.pts, frame.time_base, free_from = start, tick, start + least_ticks
            mux(stream.encode(frame))

    with av.open(str(path.absolute()), "w") as container:
        container.metadata["comment"] = stamp
        codec, options = ("gif", {}) if gif else ("libx264", {"preset": "ultrafast"})
        stream: Any = container.add_stream(codec, options=options)
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.pix_fmt = "gray" if gif else "yuv420p"
        stream.time_base = stream.codec_context.time_base = tick
        yield write
        mux(stream.encode())
        release(max(round(clock / tick), free_from))
