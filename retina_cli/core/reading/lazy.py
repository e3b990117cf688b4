"""The array that every reader returns, of which only the part that is indexed is read."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, reading


@dataclass
class LazyArray:
    """An array on disk. Indexing with integers and slices reads just that part."""

    name: str
    data: Any
    reversed_axes: bool = False
    missing_allowed: bool = False
    """Whether NaN may stand for a value that is not known. Infinity never may."""
    order: str | None = None
    """Its axes, where its file declares them: t is time, h rows, w columns, k colour, c cells."""
    levels: tuple[float, float] | None = None
    """The values of black and white, where the file declares them."""
    frame_times: np.ndarray | None = None
    """When each frame comes on, in seconds, where the file declares it."""
    declared_dtype: type | None = None
    """What the values are, where the file stores them as something else."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[::-1] if self.reversed_axes else self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.declared_dtype or self.data.dtype).newbyteorder("=")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        index += (slice(None),) * (self.ndim - len(index))
        with reading(self.name, "an array"):
            part = self.data[index[::-1]].T if self.reversed_axes else self.data[index]
            part = np.array(part, dtype=self.dtype, order="C")
        if isinstance(self.data, np.memmap):
            _release_pages(self.data)
        if part.dtype.kind == "f" and not np.isfinite(part).all():
            if self.missing_allowed and not np.isinf(part).any():
                return part
            raise RetinaError(f"{self.name} holds NaN or infinity. Remove or fill those values.")
        return part


def _release_pages(array: Any) -> None:
    """Keep what has been read from a mapped file out of this process's memory."""
    if array.mode == "r":
        array._mmap.madvise(mmap.MADV_DONTNEED)
