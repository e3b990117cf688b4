"""Picture and video files, as grey frames in [0, 1]."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.reading import video
from retina_cli.core.reading.arrays import split_key

PICTURES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp"}
VIDEOS = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm"}
MAX_PIXELS = 150_000_000
PIXELS_PER_BLOCK = 1 << 21
STILL_FRAME_RATE = 10.0


def to_unit_range(values: np.ndarray, name: object) -> np.ndarray:
    """Floats must lie in [0, 1]. Integers are 8-bit, or 16-bit if their type is uint16."""
    white = 1 if values.dtype.kind in "fb" else 65535 if values.dtype.name == "uint16" else 255
    low, high = float(values.min()), float(values.max())
    if not (low >= -1e-3 and high <= white + 1e-3):
        raise RetinaError(
            f"{name} has {values.dtype} values from {low:g} to {high:g}. "
            f"Scale them to [0, {white}]."
        )
    return np.clip(values.astype(np.float32) / np.float32(white), 0, 1)


def list_sources(sources: Iterable[Path]) -> list[Path]:
    """The files themselves, and the pictures and videos under each folder in order of name."""
    files = []
    for source in sources:
        if not source.is_dir():
            split_key(source)[0].stat()
            files.append(source)
            continue
        found = [
            file
            for file in sorted(source.rglob("*"))
            if file.suffix.lower() in PICTURES | VIDEOS
            and not any(part.startswith(".") for part in file.relative_to(source).parts)
        ]
        if not found:
            raise RetinaError(f"{source} holds no PNG, JPEG, TIFF, GIF or MP4 file.")
        files += found
    return files


def read_grey(path: Path, rows: int) -> Iterator[np.ndarray]:
    """Blocks (N, H, W). Decoders may shrink a frame down to `rows`, which is far cheaper."""
    if path.suffix.lower() in VIDEOS:
        for block in video.read_grey(path, rows, PIXELS_PER_BLOCK):
            yield block / np.float32(255)
        return
    with reading(path, "a picture"):
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(path)
        with opened as image:
            if image.width * image.height > MAX_PIXELS:
                raise RetinaError(f"{path} is past the limit of {MAX_PIXELS:,} pixels. Shrink it.")
            image.draft(None, (2 * rows, 2 * rows))
            # A phone's JPEG may carry a depth map or a thumbnail as further frames.
            for page in islice(ImageSequence.Iterator(image), 1 if image.format == "MPO" else None):
                yield _grey(ImageOps.exif_transpose(page), path)[None]


def _grey(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode.startswith("I"):
        return np.clip(np.asarray(image, np.float32) / 65535, 0, 1)
    if image.mode == "F":
        return to_unit_range(np.asarray(image), path)
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"), np.float32) / 255
    grey, alpha = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA"), np.float32), 2, 0)
    return grey * alpha / 255**2  # What is transparent gives no light.


def frame_rate_of(path: Path) -> float:
    """The rate at which to play a source's frames."""
    if path.suffix.lower() == ".gif":
        with reading(path, "a picture"), Image.open(path) as image:
            return 1000 / (image.info.get("duration") or 1000 / STILL_FRAME_RATE)
    return (path.suffix.lower() in VIDEOS and video.frame_rate(path)) or STILL_FRAME_RATE
