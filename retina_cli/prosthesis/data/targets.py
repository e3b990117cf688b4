"""Sets of pictures to train on or to score on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.core.reading.arrays import spans, split_key
from retina_cli.core.resources import require_memory
from retina_cli.prosthesis.data import digits
from retina_cli.prosthesis.data.framing import Frame, read_targets
from retina_cli.prosthesis.data.shapes import draw_shapes

DEFAULT = "mnist-5k"
BUILT_IN = (*digits.NAMES, "shapes")
SHAPES = {"train": (8000, 0), "test": (1000, 1)}
MOST_VALIDATION = 1000


@dataclass
class Targets:
    """Images (N, H, W) as uint8 or in [0, 1], kept at their own size until they are used."""

    name: str
    images: np.ndarray
    labels: np.ndarray | None = None

    @classmethod
    def load(cls, source: str | Path, split: str, frame: Frame) -> "Targets":
        """A built-in set's 'train' or 'test' split, or all of a user's pictures on `frame`."""
        if source in digits.NAMES:
            return cls(str(source), *digits.load_digits(str(source), split))
        if source == "shapes":
            return cls("shapes", draw_shapes(*SHAPES[split]))
        path = Path(source)
        if not split_key(path)[0].exists():
            raise RetinaError(unknown("targets", str(source), [*BUILT_IN, "FOLDER", "FILE.npy"]))
        blocks: list[np.ndarray] = []
        for block in read_targets([path], frame):
            blocks.append(block)
            require_memory(block.nbytes * len(blocks), f"Use fewer pictures than {path} has.")
        return cls(path.resolve().name, np.concatenate(blocks))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | np.ndarray) -> "Targets":
        return Targets(
            self.name, self.images[rows], None if self.labels is None else self.labels[rows]
        )

    @property
    def identity(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.images).data).hexdigest()[:16]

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
