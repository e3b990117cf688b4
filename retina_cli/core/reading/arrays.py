"""Users' arrays in .npy, .npz, HDF5 and MAT files, opened without loading them whole."""

import mmap
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.storage.cache import temporary_file

ArraySource = str | Path | np.ndarray
"""FILE, FILE:KEY, or the array itself."""


@dataclass
class LazyArray:
    """An array on disk. Indexing with integers and slices reads just that part."""

    name: str
    data: Any
    reversed_axes: bool = False
    missing_allowed: bool = False
    """Whether NaN may stand for a value that is not known. Infinity never may."""
    order: str | None = None
    """The axes of a movie, where its file declares them: t is time, h rows, w columns, k colour."""
    levels: tuple[float, float] | None = None
    """The values of black and white, where the file declares them."""
    frame_times: np.ndarray | None = None
    """When each frame comes on, in seconds, where the file declares it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[::-1] if self.reversed_axes else self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype.newbyteorder("=")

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


def split_key(source: str | Path) -> tuple[Path, str | None]:
    """'file.h5:train/stimulus' as a path and a key. A file whose name has a colon wins."""
    file, colon, key = str(source).rpartition(":")
    return (Path(file), key) if colon and not Path(source).exists() else (Path(source), None)


def files_among(*sources: object) -> list[Path]:
    """The files that some sources name. Arrays and absent sources name none."""
    return [split_key(source)[0] for source in sources if isinstance(source, str | Path)]


def name_of(source: object, otherwise: str) -> str:
    """What a message calls a source."""
    return str(source) if isinstance(source, str | Path) else otherwise


def as_array(values: Any, name: str) -> np.ndarray:
    """Anything that numpy reads as real numbers, such as nested lists or a tensor."""
    with reading(name, "an array"):
        array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise RetinaError(f"{name} holds {array.dtype} values, not real numbers.")
    return array


def open_array(source: ArraySource, name: str = "The array") -> LazyArray:
    """The key may be left out where a file holds one array. `name` is for one with no file."""
    if isinstance(source, str | Path):
        array = _open_file(source)
    else:
        array = LazyArray(name, as_array(source, name))
    if array.dtype.kind not in "buif":
        raise RetinaError(f"{array.name} holds {array.dtype} values, not real numbers.")
    if not array.shape or 0 in array.shape:
        raise RetinaError(f"{array.name} is empty: its shape is {array.shape}.")
    return array


def _open_file(source: str | Path) -> LazyArray:
    path, key = split_key(source)
    suffix = path.suffix.lower()
    path.stat()
    with reading(path, "a whole array file"):
        if suffix == ".npz":
            return LazyArray(str(source), _npz_member(path, key))
        if suffix != ".npy":
            return _hdf5_or_mat(path, key, str(source))
        if key:
            raise RetinaError(f"{path} holds one array, which has no name. Leave :{key} out.")
        return LazyArray(str(path), np.lib.format.open_memmap(path, mode="r"))


def _choose(path: Path, key: str | None, keys: list[str]) -> str:
    if key is None and len(keys) == 1:
        return keys[0]
    if key is None or key.strip("/") not in keys:
        problem = "needs a key, as FILE:KEY" if key is None else f"has no array {key!r}"
        raise RetinaError(f"{path} {problem}. It holds: {listing(keys)}.")
    return key.strip("/")


def _npz_member(path: Path, key: str | None) -> np.ndarray:
    # A member of a zip file cannot be mapped, so it is unpacked to a file that vanishes with us.
    with zipfile.ZipFile(path) as archive:
        key = _choose(path, key, [name.removesuffix(".npy") for name in archive.namelist()])
        with archive.open(key + ".npy") as member, temporary_file(".npy") as copy:
            with copy.open("wb") as file:
                shutil.copyfileobj(member, file)
            return np.lib.format.open_memmap(copy, mode="r")


def _hdf5_or_mat(path: Path, key: str | None, name: str) -> LazyArray:
    import h5py

    is_mat = path.suffix.lower() == ".mat"
    if is_mat and not h5py.is_hdf5(path):
        from scipy.io import loadmat, whosmat

        variable, *fields = (key or "").strip("/").split("/")
        variable = _choose(path, variable or None, [entry[0] for entry in whosmat(path)])
        value = loadmat(path, variable_names=[variable])[variable]
        for field in fields:
            value = value[_choose(path, field, list(value.dtype.names or ()))].item()
        return LazyArray(name, value)
    file = h5py.File(path)
    keys: list[str] = []
    file.visit(keys.append)
    keys = [key for key in keys if isinstance(file[key], h5py.Dataset) and key[0] != "#"]
    # MATLAB is column-major, so HDF5 sees its axes backwards.
    return LazyArray(name, file[_choose(path, key, keys)], reversed_axes=is_mat)


def spans(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `length`."""
    return (slice(start, min(start + size, length)) for start in range(0, length, max(size, 1)))
