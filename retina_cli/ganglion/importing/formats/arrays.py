"""Spikes and times in arrays: .npy, .npz, HDF5 and MAT files, and Python's own collections."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.reading.arrays import (
    ArraySource,
    LazyArray,
    as_array,
    name_of,
    open_array,
    open_node,
    split_key,
)
from retina_cli.core.reading.tree import CellArray, Group, Node, Opaque, find, sole_member
from retina_cli.core.reading.views import Sparse
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.matrices import BINNED, from_matrix, is_binned
from retina_cli.ganglion.importing.trains import SpikeTrains

# Names of vectors that hold every spike's time, every spike's cell, or no spikes at all.
TIMES = re.compile(r"(spike_?)?(times?|timestamps|samples)(_[mu]?s)?|spikes|st|ts?", re.I)
OWNERS = re.compile(r"(spike_?)?((cell|unit|cluster|neuron)s?(_?ids?)?|ids?|labels?|clu)", re.I)
NOT_SPIKES = re.compile(
    r"frame|trig|stim|onset|ttl|sync|pulse|rate|ampl|wave|duration|depth|^(fs|sr|dt|amps?)$", re.I
)


def read_spikes(spikes: ArraySource | Mapping | Sequence, clock: Clock) -> SpikeTrains:
    source = name_of(spikes, "the array of spikes")
    with reading(source, "spike times"):
        if isinstance(spikes, str | Path):
            path = split_key(spikes)[0]
            found = _from_node(open_node(spikes), path, source)
        else:
            found = _from_python(spikes, source)
    if not found.times:
        raise RetinaError(f"{source} holds no cells.")
    found.times = {
        name: np.sort(clock.seconds(train[~np.isnan(train)], source))
        for name, train in found.times.items()
    }
    if silent := [name for name, train in found.times.items() if not len(train)]:
        found.notes.append(f"These cells have no spikes, and are kept: {listing(silent, 8)}.")
    return found


def read_times(times: ArraySource, clock: Clock) -> np.ndarray:
    """(T,), or (trials, T). MATLAB's vectors have two axes, of which one is dropped."""
    source = name_of(times, "the array of times")
    return clock.seconds(np.atleast_1d(np.squeeze(open_array(times, source)[:])), source)


def _from_python(spikes: Any, source: str) -> SpikeTrains:
    if isinstance(spikes, Mapping):
        vectors = {str(name): _in_memory(train, source) for name, train in spikes.items()}
        if len(vectors) < len(spikes):
            raise RetinaError(f"Two cells of {source} have the same name.")
        return _from_named(vectors, source)
    ragged = isinstance(spikes, np.ndarray) and spikes.dtype == object
    if ragged:
        spikes = list(np.atleast_1d(spikes.squeeze()))
    if isinstance(spikes, list | tuple) and spikes and np.ndim(spikes[0]):
        # Plain pairs are the rows of a table. Arrays are cells, even with two spikes each.
        rows = all(isinstance(row, list | tuple) and len(row) == 2 for row in spikes)
        if ragged or not rows:
            return _numbered([_in_memory(train, source) for train in spikes], 0, source)
    return from_matrix(_values(_in_memory(spikes, source), source), source)


def _in_memory(values: Any, source: str) -> LazyArray:
    return LazyArray(source, np.atleast_1d(as_array(values, source)), missing_allowed=True)


def _from_node(node: Node, path: Path, source: str) -> SpikeTrains:
    if isinstance(node, Group):
        keys = list(node.paths())
        # A group's one vector keeps its name. Anything else alone in a file speaks for itself.
        if len(keys) == 1 and not (_is_vector(only := sole_member(node, path)) and ":" in source):
            return _from_node(only, path, source)
        if not all(_is_vector(find(node, path, key)) for key in keys):
            raise _needs_key(source, keys)
        return _from_named({key: find(node, path, key) for key in keys}, source)
    if isinstance(node, CellArray):
        items = node.items(source)
        if len(items) == 1 and isinstance(items[0], CellArray):
            return _from_node(items[0], path, source)
        return _numbered(items, node.first_number, source)
    return from_matrix(_values(node, source), source)


def _numbered(items: Sequence[Node], first: int, source: str) -> SpikeTrains:
    cells = enumerate(items, first)
    return SpikeTrains({str(n): _train(item, f"Cell {n} of {source}") for n, item in cells})


def _from_named(members: Mapping[str, Node], source: str) -> SpikeTrains:
    """One vector for each cell, unless the names say that the vectors mean something else."""
    times, owners = ([n for n in members if kind.fullmatch(n)] for kind in (TIMES, OWNERS))
    if len(times) == 1 and (index := f"{times[0]}_index") in members:
        flat, ends = (_values(members[name], source).ravel() for name in (times[0], index))
        if (np.diff(ends.astype(np.int64), prepend=0) < 0).any() or ends[-1] != len(flat):
            raise RetinaError(f"{index} in {source} must rise to the number of spikes.")
        parts = np.split(flat, ends[:-1].astype(np.int64))
        return SpikeTrains({str(number): train for number, train in enumerate(parts)})
    if len(times) == len(owners) == 1:
        flat, cells = (_values(members[name], source).ravel() for name in (*times, *owners))
        if len(flat) != len(cells) or (cells % 1).any():
            raise RetinaError(
                f"{owners[0]} in {source} must hold a whole number for each of {times[0]}."
            )
        return SpikeTrains.grouped(cells.astype(np.int64), flat)
    strays = any(NOT_SPIKES.search(name.rpartition("/")[2]) for name in members)
    if strays or owners or (times and len(members) > 1):
        raise _needs_key(source, list(members))
    trains = {name: _train(members[name], f"{name} in {source}") for name in natsorted(members)}
    return SpikeTrains(trains, notes=[f"Each vector in {source} is a cell: {listing(trains, 8)}."])


def _needs_key(source: str, keys: list[str]) -> RetinaError:
    return RetinaError(
        f"{source} is not just one vector of spike times for each cell. It holds: {listing(keys)}. "
        "Name the spikes, as FILE:KEY or FILE:GROUP/*/KEY."
    )


def _is_vector(node: Node) -> bool:
    if not isinstance(node, LazyArray) or not node.shape:
        return False
    return 0 in node.shape or sum(size > 1 for size in node.shape) <= 1


def _train(node: Node, name: str) -> np.ndarray:
    if isinstance(node, LazyArray) and not _is_vector(node):
        raise RetinaError(f"{name} has shape {node.shape}. Give one vector of times for each cell.")
    if is_binned(train := _values(node, name).ravel()):
        raise RetinaError(f"{name} {BINNED}")
    return train


def _values(node: Node, name: str) -> np.ndarray:
    if isinstance(node, Group):
        raise RetinaError(f"{name} is a struct. Add a field to the key: {listing(node.paths())}.")
    if isinstance(node, CellArray):
        raise RetinaError(f"{name} is a cell array itself. Join its trials on one clock.")
    if isinstance(node, Opaque):
        raise RetinaError(f"{name} is {node.kind}, not spike times.")
    if 0 in node.shape:
        return np.empty(0)
    if node.dtype == bool or isinstance(node.data, Sparse):
        raise RetinaError(f"{name} {BINNED}")
    if node.ndim > 2 and not _is_vector(node):
        raise RetinaError(f"{name} has shape {node.shape}. Give one vector of times for each cell.")
    return as_array(node[()], name)
