"""Reading any rows of a large array on disk, at the cost of those rows alone."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from retina_cli.core.errors import Damaged


def chunk_name(index: int, row_dimensions: int) -> str:
    """Where zarr keeps a chunk of whole rows, within its array's folder."""
    return f"c/{index}" + "/0" * row_dimensions


def by_bin(read: Callable[[slice], np.ndarray], bins: slice, bins_per_frame: int) -> np.ndarray:
    """The frame that is shown in each of these bins. `read` gives a slice of the frames."""
    first = bins.start // bins_per_frame
    frames = read(slice(first, -(-bins.stop // bins_per_frame)))
    if bins_per_frame == 1:
        return frames
    return frames[np.arange(bins.start, bins.stop) // bins_per_frame - first]


@dataclass(frozen=True)
class Rows:
    """An uncompressed zarr array, read by seeking: zarr itself would load a whole chunk.

    Index it as a numpy array. Only the first index decides how much is read.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    rows_per_chunk: int
    start: int = 0
    """The row of the stored array that is row 0 here."""
    repeat: int = 1
    """Each stored row stands for this many, as a frame does for its finer bins."""

    @classmethod
    def open(cls, metadata: Path) -> Self:
        array = json.loads(metadata.read_bytes())
        chunk = array["chunk_grid"]["configuration"]["chunk_shape"][0]
        return cls(metadata.parent, tuple(array["shape"]), np.dtype(array["data_type"]), chunk)

    def part(self, start: int, stop: int) -> Self:
        """Those rows, still on disk."""
        return replace(self, start=self.start + start, shape=(stop - start, *self.shape[1:]))

    def repeated(self, times: int) -> Self:
        return replace(self, repeat=times, shape=(len(self) * times, *self.shape[1:]))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if not all(isinstance(each, int | np.integer | slice) for each in (first, *rest)):
            is_list = not rest and np.ndim(first) == 1
            return self.gather(np.arange(len(self))[first], 1)[:, 0] if is_list else self[:][index]
        rows = range(len(self))[first]
        if isinstance(rows, int):
            return self.gather([rows], 1)[0, 0, *rest]
        found = (
            self.gather([rows.start], len(rows))[0]
            if rows.step == 1
            else self.gather(rows, 1)[:, 0]
        )
        return found[:, *rest]

    def gather(self, starts: Sequence[int] | np.ndarray, length: int) -> np.ndarray:
        """(len(starts), length, ...): that many rows from each start."""
        rows = self.start + np.asarray(starts, int)
        if self.repeat == 1:
            return self._read(rows, length)
        out = np.empty((len(rows), length, *self.shape[1:]), self.dtype)
        for row, clip in zip(rows, out if length else (), strict=False):
            clip[:] = by_bin(self._stored, slice(row, row + length), self.repeat)
        return out

    def _stored(self, rows: slice) -> np.ndarray:
        return self._read(np.array([rows.start]), rows.stop - rows.start)[0]

    def _read(self, rows: np.ndarray, length: int) -> np.ndarray:
        out = np.empty((len(rows), length, *self.shape[1:]), self.dtype)
        for row, rest in zip(rows.tolist(), out, strict=True):
            while len(rest):
                index, offset = divmod(row, self.rows_per_chunk)
                room = self.rows_per_chunk - offset
                part, rest = rest[:room], rest[room:]
                with (self.path / chunk_name(index, len(self.shape) - 1)).open("rb") as file:
                    file.seek(offset * part[0].nbytes)
                    if file.readinto(part.data) != part.nbytes:
                        raise Damaged(f"{file.name} is cut off. Make the store again.")
                row += len(part)
        return out
