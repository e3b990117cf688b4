"""Frames with no container and no header, as `ffmpeg -f rawvideo` writes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO, Self

import av
import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reading.samples import to_unit_range
from retina_cli.core.reading.video import Converter

BITS_PER_PIXEL = {"gray": 8, "rgb24": 24, "bgr24": 24, "yuv420p": 12, "yuyv422": 16, "nv12": 12}
# In these, neighbouring pixels share their colour.
SUBSAMPLED = ("yuv420p", "yuyv422", "nv12")


@dataclass(frozen=True)
class RawVideo:
    width: int
    height: int
    pix_fmt: str

    @classmethod
    def parse(cls, size: str, pix_fmt: str) -> Self:
        if not (found := re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", size.strip())):
            raise UsageError(f"--size {size} must be WIDTHxHEIGHT, such as 640x480, up to 9999.")
        if pix_fmt not in BITS_PER_PIXEL:
            raise UsageError(unknown("--pix-fmt", pix_fmt, BITS_PER_PIXEL))
        width, height = map(int, found.groups())
        if pix_fmt in SUBSAMPLED and (width % 2 or height % 2):
            raise UsageError(f"{pix_fmt} needs an even --size. Have ffmpeg give -pix_fmt gray.")
        return cls(width, height, pix_fmt)

    @property
    def frame_bytes(self) -> int:
        return self.width * self.height * BITS_PER_PIXEL[self.pix_fmt] // 8

    def read_grey(self, stream: BinaryIO, rows: int) -> Iterator[np.ndarray]:
        """Each frame as (1, H, W) in [0, 1], shrunk towards `rows` just as a video file's is."""
        decoder = av.CodecContext.create("rawvideo", "r")
        decoder.width, decoder.height, decoder.pix_fmt = self.width, self.height, self.pix_fmt
        convert = None
        for whole in count():
            if not (content := stream.read(self.frame_bytes)):
                return
            if len(content) < self.frame_bytes:
                raise RetinaError(
                    f"The input ends {len(content):,} bytes into a frame of {self.frame_bytes:,}, "
                    f"after {whole:,} whole ones. If it was not cut, check --size and --pix-fmt."
                )
            (frame,) = decoder.decode(av.Packet(content))
            convert = convert or Converter(frame, rows)
            yield to_unit_range(convert(frame)[None], (0, 255), "A frame")
