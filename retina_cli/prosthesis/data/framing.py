"""Placing pictures, videos and arrays on the patient's field."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reading.arrays import ArraySource, LazyArray, open_array, spans, split_key
from retina_cli.core.reading.folders import list_sources
from retina_cli.core.reading.pictures import PIXELS_PER_BLOCK, read_grey
from retina_cli.core.reading.samples import array_levels, to_unit_range
from retina_cli.prosthesis.data.filters import Filter

ARRAYS = {".npy", ".npz", ".h5", ".hdf5", ".mat"}
FITS = ("contain", "crop", "stretch")
# Large pictures are decoded at no less than this many times the resolution.
OVERSAMPLING = 4


@dataclass(frozen=True)
class Frame:
    """Where pictures go: `resolution` pixels a side, on a field of width / height `aspect`."""

    resolution: int
    aspect: float = 1.0
    fit: str = "contain"
    filter: Filter | None = None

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
            return self.filter(images) if self.filter else images
        rows, columns = _coverage(self, height, tall), _coverage(self, width, wide)
        placed = np.clip(rows @ images @ columns.T, 0, 1)
        if self.filter:
            # The bars beside a picture are no part of it, even in a pixel that is partly bar.
            down, across = rows.sum(axis=1), columns.sum(axis=1)
            picture = np.s_[:, _filled(down), _filled(across)]
            share = np.outer(down, across).clip(0, 1)[picture[1:]]
            placed[picture] = share * self.filter((placed[picture] / share).clip(0, 1))
        return placed

    def coverage(self, pixels: int, extent: float) -> np.ndarray:
        """The share of each target pixel that each picture pixel covers, both being centred."""
        edges = np.linspace(pixels - extent, pixels + extent, self.resolution + 1) / 2
        covered = np.clip(edges[:, None] - np.arange(pixels), 0, 1)
        return (np.diff(covered, axis=0) * self.resolution / extent).astype(np.float32)

    def place_array(self, images: np.ndarray) -> np.ndarray:
        """As `place`, but a square array already is a map of the field, whatever its aspect."""
        square = images.shape[1] == images.shape[2]
        return (replace(self, aspect=1.0) if square else self).place(images)


# Every frame of a video needs the same two.
_coverage = lru_cache(maxsize=8)(Frame.coverage)


def _filled(shares: np.ndarray) -> slice:
    """The pixels of a line that hold some of the picture, beyond an error of rounding."""
    filled = np.flatnonzero(shares > 1e-6 * shares.max())
    return slice(filled[0], filled[-1] + 1)


def check_stack(shape: tuple[int, ...], name: object) -> None:
    if len(shape) not in (2, 3):
        raise RetinaError(f"{name} has shape {shape}. Targets are (N, H, W), or one (H, W).")
    if min(shape[-2:]) < 5 < max(shape[-2:]):
        raise RetinaError(
            f"{name} has shape {shape}. Targets are grey (N, H, W), with no colour axis."
        )


class Pictures(NamedTuple):
    """A block of pictures in [0, 1]."""

    original: np.ndarray
    placed: np.ndarray
    seconds: np.ndarray
    """How long each is shown, or NaN where its file does not say."""


class TargetBlock(NamedTuple):
    """Placed pictures, which may come from several files."""

    placed: np.ndarray
    seconds: np.ndarray
    origins: list[tuple[str, int]]
    """Each one's file, and its frame there counted from 0."""

    def follows(self, video: bool) -> np.ndarray:
        """Which are the next frame after the picture before them. With `video`, all are."""
        later = np.array([frame > 0 for _, frame in self.origins])
        return video | (later & ~np.isnan(self.seconds))


def read_pictures(source: ArraySource, frame: Frame) -> Iterator[Pictures]:
    """Every picture of an array, a file or a folder, in blocks of bounded size."""
    if not isinstance(source, str | Path):
        yield from _array(source, frame)
        return
    for path in list_sources([Path(source)]):
        if split_key(path)[0].suffix.lower() in ARRAYS:
            yield from _array(path, frame)
        else:
            for block, seconds in read_grey(path, OVERSAMPLING * frame.resolution):
                yield Pictures(block, frame.place(block), seconds)


def read_targets(sources: Iterable[Path], frame: Frame) -> Iterator[TargetBlock]:
    """The placed pictures of all `sources`, gathered into blocks that are worth a call."""
    placed, seconds, origins = [], [], []
    for path in list_sources(sources):
        name, numbers = str(path), count()
        for block in read_pictures(path, frame):
            placed.append(block.placed)
            seconds.append(block.seconds)
            origins += [(name, next(numbers)) for _ in block.seconds]
            if len(origins) * frame.resolution**2 >= PIXELS_PER_BLOCK // 2:
                yield TargetBlock(np.concatenate(placed), np.concatenate(seconds), origins)
                placed, seconds, origins = [], [], []
    if origins:
        yield TargetBlock(np.concatenate(placed), np.concatenate(seconds), origins)


def _array(source: ArraySource, frame: Frame) -> Iterator[Pictures]:
    array = open_array(source, "The array of targets")
    check_stack(array.shape, array.name)
    if array.ndim == 2:
        if array.shape[1] == frame.resolution**2 != array.shape[0]:
            raise RetinaError(
                f"{array.name} has shape {array.shape}. Reshape flat targets to (N, H, W)."
            )
        array = LazyArray(array.name, array[:][None])
    largest = max(array.shape[1] * array.shape[2], frame.resolution**2)
    parts = list(spans(len(array), max(1, PIXELS_PER_BLOCK // largest)))
    levels = array_levels(array.dtype, (array[rows] for rows in parts))
    for rows in parts:
        block = to_unit_range(array[rows], levels, array.name)
        yield Pictures(block, frame.place_array(block), np.full(len(block), np.nan))
