"""MAT files, with each array's class and axes as MATLAB shows them.

scipy parses versions 4 to 7, a variable at a time. Version 7.3 is HDF5, and stays on disk.
"""

import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from retina_cli.core.reading.hdf5 import member_of
from retina_cli.core.reading.tree import CellArray, Group, Node, Opaque, leaf
from retina_cli.core.reading.views import Sparse

INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
CLASSES: dict[str, type] = {"double": np.float64, "single": np.float32, "logical": np.bool_}
CLASSES |= {name: np.dtype(name).type for name in INTEGERS}


def open_mat(path: Path) -> Node:
    if h5py.is_hdf5(path):
        return _node_73(path, h5py.File(path))
    try:
        classes = {name: kind for name, _, kind in whosmat(path, appendmat=False)}
    except TypeError:
        # scipy cannot list a file that holds an object, such as a table, but can load the rest.
        with warnings.catch_warnings(action="ignore"):
            classes = dict.fromkeys(loadmat(path, appendmat=False).keys() - {"None"}, "struct")
    classes = {name: classes[name] for name in sorted(classes) if not name.startswith("__")}
    return Group(
        {name: cache(partial(_variable, path, name, kind)) for name, kind in classes.items()},
        {name for name, kind in classes.items() if kind == "struct"},
    )


def _variable(path: Path, name: str, kind: str) -> Node:
    load = partial(loadmat, path, appendmat=False, variable_names=[name])
    # mat_dtype restores doubles that were stored as bytes, but drops imaginary parts.
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = load(mat_dtype=True)[name]
    lossy = any(warning.category is np.exceptions.ComplexWarning for warning in caught or ())
    if kind == "logical" and sparse.issparse(value):
        return leaf(path, Sparse(value), dtype=np.bool_)
    return _node_5(path, value, load()[name] if lossy else value)


def _node_5(path: Path, value: Any, stored: Any) -> Node:
    """`stored` is `value` with its imaginary parts."""
    if not hasattr(value, "dtype") or isinstance(value, MatlabOpaque | MatlabFunction):
        return Opaque("a MATLAB object")
    if stored.dtype.kind == "c":
        return Opaque("complex numbers")
    if sparse.issparse(value):
        return leaf(path, Sparse(value), dtype=np.bool_ if value.dtype == bool else np.float64)
    if not value.size:
        return leaf(path, np.empty(value.shape))
    if value.dtype.kind in "US":
        return Opaque("text")
    if not value.dtype.hasobject:
        return leaf(path, value)
    pairs = list(zip(value.ravel(order="F"), stored.ravel(order="F"), strict=True))
    if not value.dtype.names:
        return CellArray(value.shape, [partial(_node_5, path, *pair) for pair in pairs])
    if value.size == 1:
        return _struct_5(path, *pairs[0])
    return CellArray(value.shape, [partial(_struct_5, path, *pair) for pair in pairs])


def _struct_5(path: Path, record: Any, stored: Any) -> Group:
    names = record.dtype.names
    return Group({n: partial(_node_5, path, record[n], stored[n]) for n in names}, set(names))


def _class_of(item: h5py.HLObject) -> str:
    kind = item.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _node_73(path: Path, item: h5py.HLObject) -> Node:
    kind = _class_of(item)
    if item.attrs.get("MATLAB_empty"):
        # What is stored is the shape, not the values.
        return leaf(path, np.empty((0, 0)))
    if kind == "char":
        return Opaque("text")
    if kind not in ("", "cell", "struct", *CLASSES):
        return Opaque(f"a MATLAB {kind}")
    if "MATLAB_sparse" in item.attrs:
        return _sparse_73(path, item, CLASSES.get(kind))
    if isinstance(item, h5py.Group):
        return _struct_73(path, item)
    if h5py.check_ref_dtype(item.dtype):
        cells = [partial(_referred, path, item.file, at) for at in np.ravel(item[()])]
        return CellArray(item.shape[::-1], list(cells))
    if item.dtype.names:
        return Opaque("complex numbers")
    # MATLAB is column-major, so HDF5 sees its axes backwards.
    return leaf(path, item, reversed_axes=True, dtype=CLASSES.get(kind))


def _referred(path: Path, file: h5py.File, reference: h5py.Reference) -> Node:
    return _node_73(path, file[reference])


def _field_73(path: Path, group: h5py.Group, name: str) -> Node:
    return _node_73(path, member_of(group, name))


def _struct_73(path: Path, group: h5py.Group) -> Node:
    names = [name for name in group if not name.startswith("#")]
    fields = [group.get(name) for name in names]
    # Each field of a struct array refers to its values, like a cell array without the class.
    if _class_of(group) == "struct" and fields and all(map(_is_bare_references, fields)):
        columns = [np.ravel(field[()]) for field in fields]
        records = [
            partial(_record_73, path, group.file, dict(zip(names, row, strict=True)))
            for row in zip(*columns, strict=True)
        ]
        return CellArray(fields[0].shape[::-1], list(records))
    return Group(
        {name: partial(_field_73, path, group, name) for name in names},
        {n for n, field in zip(names, fields, strict=True) if isinstance(field, h5py.Group)},
    )


def _is_bare_references(item: h5py.HLObject | None) -> bool:
    return (
        isinstance(item, h5py.Dataset)
        and bool(h5py.check_ref_dtype(item.dtype))
        and not _class_of(item)
    )


def _record_73(path: Path, file: h5py.File, fields: dict[str, h5py.Reference]) -> Group:
    return Group({n: partial(_referred, path, file, at) for n, at in fields.items()}, set(fields))


def _sparse_73(path: Path, group: h5py.Group, dtype: type | None) -> Node:
    starts = group["jc"][()].ravel().astype(np.int64)
    # A matrix of zeros is stored without rows and values.
    rows, values = (
        group[name][()].ravel()[: starts[-1]] if name in group else np.empty(0)
        for name in ("ir", "data")
    )
    if values.dtype.names:
        return Opaque("complex numbers")
    shape = (int(np.ravel(group.attrs["MATLAB_sparse"])[0]), len(starts) - 1)
    matrix = sparse.csc_array((values, rows.astype(np.int64), starts), shape=shape)
    matrix.check_format()
    return leaf(path, Sparse(matrix), dtype=dtype)
