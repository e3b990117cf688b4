"""Pictures, videos and arrays, as grey targets in [0, 1] on the patient's field."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from retina_cli.core.errors import RetinaError, UsageError, reading, unknown
from retina_cli.core.reading import video
from retina_cli.core.reading.arrays import open_array, spans, split_key

PICTURES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp"}
VIDEOS = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm"}
ARRAYS = {".npy", ".npz", ".h5", ".hdf5", ".mat"}
FITS = ("contain", "crop", "stretch")
MAX_PIXELS = 150_000_000
PIXELS_PER_BLOCK = 1 << 21
# Decoders shrink large frames to this many times the resolution, which is far cheaper.
OVERSAMPLING = 4
STILL_FRAME_RATE = 10.0


@dataclass(frozen=True)
class Frame:
    """Where pictures go: `resolution` pixels a side, on a field of width / height `aspect`."""

    resolution: int
    aspect: float = 1.0
    fit: str = "contain"

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise UsageError(unknown("fit", self.fit, FITS))

    def place(self, images: np.ndarray) -> np.ndarray:
        """(N, H, W) to (N, resolution, resolution), each pixel the mean over its area."""
        height, width = images.shape[1:]
        if self.fit == "stretch":
            tall, wide = float(height), float(width)
        else:
            tall = (max if self.fit == "contain" else min)(height, width / self.aspect)
            wide = tall * self.aspect
        if height == width == tall == wide == self.resolution:
            return images
        rows, columns = self.coverage(height, tall), self.coverage(width, wide)
        return np.clip(rows @ images @ columns.T, 0, 1)

    def coverage(self, pixels: int, extent: float) -> np.ndarray:
        """The share of each target pixel that each picture pixel covers, both being centred."""
        edges = np.linspace(pixels - extent, pixels + extent, self.resolution + 1) / 2
        covered = np.clip(edges[:, None] - np.arange(pixels), 0, 1)
        return (np.diff(covered, axis=0) * self.resolution / extent).astype(np.float32)

    def place_array(self, images: np.ndarray) -> np.ndarray:
        """As `place`, but a square array already is a map of the field, whatever its aspect."""
        square = images.shape[1] == images.shape[2]
        return (Frame(self.resolution) if square else self).place(images)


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


def as_stack(shape: tuple[int, ...], name: object) -> None:
    if len(shape) not in (2, 3):
        raise RetinaError(f"{name} has shape {shape}. Targets are (N, H, W), or one (H, W).")
    if min(shape[-2:]) < 5 < max(shape[-2:]):
        raise RetinaError(
            f"{name} has shape {shape}. Targets are grey (N, H, W), with no colour axis."
        )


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


def read_targets(sources: Iterable[Path], frame: Frame) -> Iterator[np.ndarray]:
    """Every picture and frame of `sources`, in blocks of bounded size."""
    waiting: list[np.ndarray] = []
    pixels = 0
    for path in list_sources(sources):
        suffix = split_key(path)[0].suffix.lower()
        reader = _array if suffix in ARRAYS else _video if suffix in VIDEOS else _picture
        for block in reader(path, frame):
            waiting.append(block)
            if (pixels := pixels + block.size) >= PIXELS_PER_BLOCK // 2:
                yield np.concatenate(waiting)
                waiting, pixels = [], 0
    if waiting:
        yield np.concatenate(waiting)


def _array(path: Path, frame: Frame) -> Iterator[np.ndarray]:
    array = open_array(path)
    as_stack(array.shape, path)
    if array.ndim == 2:
        if array.shape[1] == frame.resolution**2 != array.shape[0]:
            raise RetinaError(f"{path} has shape {array.shape}. Reshape flat targets to (N, H, W).")
        yield frame.place_array(to_unit_range(array[:][None], path))
        return
    largest = max(array.shape[1] * array.shape[2], frame.resolution**2)
    for rows in spans(len(array), max(1, PIXELS_PER_BLOCK // largest)):
        yield frame.place_array(to_unit_range(array[rows], path))


def _picture(path: Path, frame: Frame) -> Iterator[np.ndarray]:
    with reading(path, "a picture"):
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(path)
        with opened as image:
            if image.width * image.height > MAX_PIXELS:
                raise RetinaError(f"{path} is past the limit of {MAX_PIXELS:,} pixels. Shrink it.")
            image.draft(None, (2 * OVERSAMPLING * frame.resolution,) * 2)
            # A phone's JPEG may carry a depth map or a thumbnail as further frames.
            for page in islice(ImageSequence.Iterator(image), 1 if image.format == "MPO" else None):
                yield frame.place(_grey(ImageOps.exif_transpose(page), path)[None])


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


def _video(path: Path, frame: Frame) -> Iterator[np.ndarray]:
    for block in video.read_grey(path, OVERSAMPLING * frame.resolution, PIXELS_PER_BLOCK):
        yield frame.place(block / np.float32(255))
