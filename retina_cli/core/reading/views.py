"""Arrays made of other arrays, which read only what is indexed. Each is a `LazyArray`'s data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retina_cli.core.reading.lazy import LazyArray

Index = tuple[Any, ...]


class Sparse:
    """A scipy sparse matrix, of which only the part that is asked for is made dense."""

    def __init__(self, matrix: Any) -> None:
        # Time is the longer axis, and slices are cheap along the compressed one.
        self.by_row = matrix.shape[0] > matrix.shape[1]
        self.matrix = matrix.tocsr() if self.by_row else matrix.tocsc()
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def __getitem__(self, index: Index) -> np.ndarray:
        single = [isinstance(part, int | np.integer) for part in index]
        kept = tuple([part] if one else part for part, one in zip(index, single, strict=True))
        lines = self.matrix[kept[0], :] if self.by_row else self.matrix[:, kept[1]]
        dense = (lines[:, kept[1]] if self.by_row else lines[kept[0], :]).toarray()
        return dense.reshape(()) if all(single) else dense.ravel() if any(single) else dense


class _Rows:
    """An array whose first axis is put together by `read`."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, rows: np.ndarray, rest: Index) -> np.ndarray:
        raise NotImplementedError

    def __getitem__(self, index: Index) -> np.ndarray:
        rows, rest = np.asarray(np.arange(self.shape[0])[index[0]]), index[1:]
        if not rows.size:
            return np.empty((0, *self.shape[1:]), self.dtype)[:, *rest]
        part = self.read(rows.ravel(), rest)
        return part if rows.ndim else part[0]


class Stacked(_Rows):
    """Arrays of one shape, along a new first axis."""

    def __init__(self, parts: Sequence[LazyArray]) -> None:
        self.parts = parts
        self.shape = (len(parts), *parts[0].shape)
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def read(self, rows: np.ndarray, rest: Index) -> np.ndarray:
        return np.stack([self.parts[row][rest] for row in rows])


class Joined(_Rows):
    """Arrays end to end, of which `rows` are taken in that order, or else all."""

    def __init__(self, parts: Sequence[LazyArray], rows: np.ndarray | None = None) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.rows = np.arange(self.starts[-1]) if rows is None else rows
        self.shape = (len(self.rows), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def read(self, rows: np.ndarray, rest: Index) -> np.ndarray:
        # Each row is read once, and neighbours together, since a seek costs more than a frame.
        wanted, places = np.unique(self.rows[rows], return_inverse=True)
        owners = np.searchsorted(self.starts, wanted, side="right") - 1
        breaks = np.flatnonzero((np.diff(wanted) > 1) | (np.diff(owners) > 0)) + 1
        runs = np.split(wanted - self.starts[owners], breaks)
        blocks = [
            self.parts[owner][int(run[0]) : int(run[-1]) + 1, *rest]
            for owner, run in zip(owners[np.r_[0, breaks]], runs, strict=True)
        ]
        return np.concatenate(blocks)[places]


class Scaled:
    """Stored values times `gain`, plus `offset`."""

    def __init__(self, array: LazyArray, gain: float, offset: float) -> None:
        self.array, self.gain, self.offset = array, gain, offset
        self.shape, self.dtype = array.shape, np.result_type(array.dtype, np.float32)

    def __getitem__(self, index: Index) -> np.ndarray:
        return self.array[index].astype(self.dtype) * self.gain + self.offset
