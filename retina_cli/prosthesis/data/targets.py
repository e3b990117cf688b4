"""Sets of pictures to train on or to score on."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.reading.arrays import ArraySource, files_among, spans, split_key
from retina_cli.core.reading.folders import list_sources
from retina_cli.core.resources import require_memory
from retina_cli.prosthesis.data import digits
from retina_cli.prosthesis.data.framing import Frame, read_pictures
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.data.sketches import sketch

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT = "mnist-5k"
BUILT_IN = (*digits.NAMES, "shapes")
# How many shapes each split has, and its seed.
SHAPES = {"train": (8000, 0), "test": (1000, 1)}
MOST_VALIDATION = 1000


class PictureBatch(NamedTuple):
    targets: "Tensor"
    """(N, H, W) in [0, 1]."""
    labels: "Tensor | None"
    """The digit that each shows, if they are digits."""

    def part(self, rows: slice) -> "PictureBatch":
        return PictureBatch(self.targets[rows], None if self.labels is None else self.labels[rows])


def is_built_in(source: ArraySource) -> bool:
    return isinstance(source, str) and source in BUILT_IN


def target_files(source: ArraySource | None) -> list[Path]:
    """The user's files behind `source`."""
    if not isinstance(source, str | Path) or is_built_in(source):
        return []
    return files_among(*list_sources([Path(source)])) if split_key(source)[0].exists() else []


def kept_frame(resolution: int, aspect: float) -> Frame:
    """Training pictures are kept larger than the percept, so that crops of them stay sharp."""
    return Frame(resolution * max(1, min(3, 256 // resolution)), aspect)


@cache
def _shapes(split: str) -> np.ndarray:
    return draw_shapes(*SHAPES[split])


@dataclass
class Targets:
    """Images (N, H, W) as uint8 or in [0, 1], kept at their own size until they are used."""

    name: str
    images: np.ndarray
    labels: np.ndarray | None = None
    original_sketches: np.ndarray | None = None
    """Of a user's pictures, before they were placed on the field."""

    @classmethod
    def built_in(cls, name: str, split: str) -> "Targets":
        """The 'train' or 'test' split of one of `BUILT_IN`. The two share no picture."""
        if name == "shapes":
            return cls(name, _shapes(split))
        return cls(name, *digits.load_digits(name, split))

    @classmethod
    def load(cls, source: ArraySource, split: str, frame: Frame) -> "Targets":
        """A split of a built-in set, or all of a user's pictures on `frame`."""
        if is_built_in(source):
            return cls.built_in(str(source), split)
        name = "array"
        if isinstance(source, str | Path):
            if not source or not split_key(source)[0].exists():
                known = [*BUILT_IN, "FOLDER", "FILE.npy"]
                raise RetinaError(unknown("targets", str(source), known))
            name = Path(source).resolve().name
        blocks, sketches = [], []
        for original, placed, *_ in read_pictures(source, frame):
            blocks.append(placed)
            sketches.append(sketch(original))
            require_memory(placed.nbytes * len(blocks), f"Use fewer pictures than {name} has.")
        name = f"./{name}" if name in BUILT_IN else name
        return cls(name, np.concatenate(blocks), None, np.concatenate(sketches))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> "Targets":
        labels, sketches = (
            None if part is None else part[rows] for part in (self.labels, self.original_sketches)
        )
        return Targets(self.name, self.images[rows], labels, sketches)

    @property
    def content(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.images).data).hexdigest()[:16]

    def sketches(self) -> np.ndarray:
        if self.original_sketches is not None:
            return self.original_sketches
        return np.concatenate([sketch(block.own_size()) for block in self.blocks(4096)])

    def own_size(self) -> np.ndarray:
        return self.images / np.float32(255) if self.images.dtype == np.uint8 else self.images

    def at(self, resolution: int) -> np.ndarray:
        """(N, resolution, resolution) in [0, 1]."""
        return Frame(resolution).place(self.own_size())

    def blocks(self, size: int) -> list["Targets"]:
        return [self[rows] for rows in spans(len(self), size)]

    def split(self) -> tuple["Targets", "Targets"]:
        """Training and validation parts. Under ten pictures, both are the whole set."""
        held_out = min(len(self) // 10, MOST_VALIDATION)
        order = np.random.default_rng(0).permutation(len(self))
        return (self[order[held_out:]], self[order[:held_out]]) if held_out else (self, self)
