"""Video in, through PyAV: each frame once, upright, with square pixels and in full range."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from retina_cli.core.errors import Damaged, RetinaError, reading
from retina_cli.core.reading.samples import Picture, check_size, over_black

DEFAULT_RATE = 25
# libav's own decoders for these leave the alpha channel out.
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
# How far compression moves the chroma of a grey picture from neutral, in 8-bit steps.
CHROMA_NOISE = 2
EXACT = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def read_video(path: Path, most_rows: int | None = None) -> Iterator[Picture]:
    """Each frame. With `most_rows`, libav shrinks it to that and drops its colour."""
    with reading(path, "a video"):
        try:
            # An absolute path cannot be taken for a URL.
            with av.open(str(path.absolute())) as container:
                if not container.streams.video:
                    raise RetinaError(f"{path} holds no video, only sound or data.")
                stream: Any = container.streams.best("video")
                convert = None
                for frame, seconds in _timed(_decoded(container, stream, path), stream):
                    check_size(frame.width * frame.height, path)
                    convert = convert or Converter(frame, most_rows, stream.sample_aspect_ratio)
                    values = convert(frame)
                    yield Picture(values, ((0, 256**values.itemsize - 1),), seconds)
        except av.InvalidDataError, av.EOFError:
            raise _damaged(path) from None


def _damaged(path: Path) -> Damaged:
    return Damaged(f"Cannot read {path} as a video. It is damaged, cut off, or is none.")


def _decoded(container: Any, stream: Any, path: Path) -> Iterator[av.VideoFrame]:
    decoder = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ALPHA_DECODERS:
        decoder = av.CodecContext.create(ALPHA_DECODERS[decoder.name], "r")
    decoder.thread_type = "AUTO"
    end = step = 0.0
    # Sound counts towards the file's length, so its packets are looked at too.
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = (stamp + (packet.duration or 0)) * float(packet.time_base)
            step, end = max(step, reached - end if end else 0), max(end, reached)
        if packet.stream is stream:
            frames = decoder.decode(packet)
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise _damaged(path)
            yield from frames
    # libav takes a file's early end for the video's end. Only the header's length tells.
    if end and end + max(1.5 * step, 0.05) < _declared_seconds(container, stream):
        raise _damaged(path)


def _declared_seconds(container: Any, stream: Any) -> float:
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if container.format.name.startswith(("mov", "matroska")):
        return (container.duration or 0) / av.time_base
    return 0  # Other formats have only an estimate.


def _timed(frames: Iterator[av.VideoFrame], stream: Any) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each frame, with the seconds until the next."""
    tick, usual = float(stream.time_base), 1 / float(stream.guessed_rate or DEFAULT_RATE)
    # AVI stores no presentation times, and those that libav makes up may be out of order.
    clock = "dts" if stream.container.format.name == "avi" else "pts"
    if (shown := next(frames, None)) is None:
        return
    for frame in frames:
        start, stop = getattr(shown, clock), getattr(frame, clock)
        known = start is not None and stop is not None and stop > start
        yield shown, (stop - start) * tick if known else usual
        shown = frame
    yield shown, shown.duration * tick or usual


class Converter:
    """Frames to arrays, all turned as the first frame's display matrix says."""

    def __init__(
        self, first: av.VideoFrame, most_rows: int | None, pixel_aspect: Fraction | None = None
    ) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self.transposed = abs(b) > abs(a)
        self.down, self.across = (
            -1 if x < 0 else 1 for x in ((b, c) if self.transposed else (d, a))
        )
        self.pixel_aspect = float(pixel_aspect or 1)
        self.most_rows, self.scaler = most_rows, VideoReformatter()
        components = first.format.components
        self.deep = components[0].bits > 8
        self.has_alpha = first.format.has_palette or any(each.is_alpha for each in components)

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        width, height = frame.width * self.pixel_aspect, frame.height
        scale = min(1, self.most_rows / min(width, height)) if self.most_rows else 1
        if self.has_alpha:
            # Shrinking first would let the colour of transparent pixels leak into the others.
            form, scale = "rgba64le" if self.deep else "rgba", 1
        elif self.most_rows or _has_no_chroma(frame):
            form = "gray16le" if self.deep else "gray"
        else:
            form = "rgb48le" if self.deep else "rgb24"
        values = self.scaler.reformat(
            frame,
            max(1, round(width * scale)),
            max(1, round(height * scale)),
            form,
            interpolation=Interpolation.AREA if self.most_rows else EXACT,
            src_color_range=frame.color_range,
            dst_color_range=ColorRange.JPEG,
        ).to_ndarray()
        if self.has_alpha:
            values = over_black(values, 256**values.itemsize - 1)
            values = values[..., 1] if _has_no_chroma(frame) else values
        return (values.swapaxes(0, 1) if self.transposed else values)[:: self.down, :: self.across]


def _has_no_chroma(frame: av.VideoFrame) -> bool:
    form = frame.format
    if not (form.name.startswith("yuv") and form.is_planar) or form.is_big_endian:
        return form.name.startswith(("gray", "mono", "ya"))
    bits = form.components[0].bits
    for plane in frame.planes[1:3]:
        chroma = np.frombuffer(plane, "<u2" if bits > 8 else "u1")
        chroma = chroma.reshape(plane.height, -1)[:, : plane.width]
        low, high = (int(value) / 2 ** (bits - 8) - 128 for value in (chroma.min(), chroma.max()))
        if max(-low, high) > CHROMA_NOISE:
            return False
    return True
