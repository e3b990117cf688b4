"""Users' arrays in .npy, .npz, HDF5 and MAT files, opened without loading them whole."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.reading import numpy_files
from retina_cli.core.reading.kinds import array_format, wrong_kind
from retina_cli.core.reading.lazy import LazyArray
from retina_cli.core.reading.tree import Group, Node, find, one_array

ArraySource = str | Path | np.ndarray
"""FILE, FILE:KEY, or the array itself."""
# What is too large to hold whole is worked through in blocks of this many values.
VALUES_AT_ONCE = 1 << 22


def split_key(source: str | Path) -> tuple[Path, str | None]:
    """'file.h5:train/stimulus' as a path and a key. A file whose name has a colon wins."""
    file, colon, key = str(source).rpartition(":")
    if not colon or Path(source).exists():
        return Path(source), None
    # A key may have colons too, as in spikes{:,2}.
    if not Path(file).exists() and (shorter := split_key(file))[0].is_file():
        return shorter[0], f"{shorter[1]}:{key}"
    return Path(file), key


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
        path, key = split_key(source)
        node = open_node(source)
        with reading(path, "a whole array file"):
            array = replace(one_array(node, path, key), name=str(source), missing_allowed=False)
    else:
        array = LazyArray(name, as_array(source, name))
    if array.dtype.kind not in "buif":
        raise RetinaError(f"{array.name} holds {array.dtype} values, not real numbers.")
    if not array.shape or 0 in array.shape:
        raise RetinaError(f"{array.name} is empty: its shape is {array.shape}.")
    return array


def open_node(source: str | Path) -> Node:
    """Whatever FILE[:KEY] names: an array, a cell array or a group. Content decides the format."""
    path, key = split_key(source)
    root: Node
    with reading(path, "a whole array file"):
        match array_format(path):
            case "npy":
                root = numpy_files.open_npy(path)
            case "npz":
                root = numpy_files.open_npz(path)
            case "hdf5":
                from retina_cli.core.reading.hdf5 import open_hdf5

                root = open_hdf5(path)
            case "mat":
                from retina_cli.core.reading.matlab import open_mat

                root = open_mat(path)
            case _:
                raise wrong_kind(path, "a .npy, .npz, HDF5 or MAT file")
        if key and not isinstance(root, Group):
            raise RetinaError(f"{path} holds one array, which has no name. Leave :{key} out.")
        return find(root, path, key or "")


def spans(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `length`. A size of 0 counts as 1."""
    size = max(size, 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def blocks(length: int, values_a_row: int) -> Iterator[slice]:
    """`spans` of as many rows as make a block, and of one at least."""
    return spans(length, VALUES_AT_ONCE // values_a_row)


def distinct_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse. Small whole numbers, the usual labels, need no sorting."""
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() > 2**17:
        return np.unique(labels, return_inverse=True)
    labels = labels.astype(np.intp, copy=False)
    found = np.flatnonzero(np.bincount(labels))
    places = np.zeros(found[-1] + 1, np.min_scalar_type(-len(found)))
    places[found] = np.arange(len(found))
    return found, places.take(labels)
