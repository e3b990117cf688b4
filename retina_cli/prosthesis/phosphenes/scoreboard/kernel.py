"""The scoreboard's sparse and lattice forms, in numba."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.core.simd import compiled, filled, load, side_by_side, store, thread_count
from retina_cli.prosthesis.phosphenes.scoreboard.tables import WINDOW

Array = np.ndarray
# Fewer values than this are done sooner than a thread starts.
VALUES_PER_THREAD = 1 << 18
# Samples in a vector, and the columns that are transposed together while in the fastest cache.
GROUP, TILE = 16, 128


class Points(NamedTuple):
    """The electrodes or the pixels."""

    total: int
    windows: Array
    """Of each point that matters: its index, and the row and column where its window starts."""
    weights: Array
    """(points that matter, 2, WINDOW): the Gaussian along each axis of the window."""


def blur(values: Array, sources: Points, targets: Points, lattice: tuple[int, int]) -> Array:
    """(N, sources) to (N, targets). With the two exchanged, it is its own transpose."""
    return _share_out(_blur, values, targets.total, *sources[1:], *targets[1:], lattice)


def sparse_product(values: Array, starts: Array, rows: Array, entries: Array) -> Array:
    """`values` times a matrix that is compressed by column."""
    return _share_out(_sparse_product, values, len(starts) - 1, starts, rows, entries)


def _share_out(fill: Callable[..., None], values: Array, width: int, *tables: object) -> Array:
    out = np.zeros((len(values), width), np.float32)
    tasks = min(len(values), (values.size + out.size) // VALUES_PER_THREAD)
    if tasks > 1 and (threads := thread_count(tasks)) > 1:
        shares = list(spans(len(values), -(-len(values) // threads)))
        list(side_by_side(lambda rows: fill(values[rows], *tables, out[rows]), shares))
    else:
        fill(values, *tables, out)
    return out


@compiled
def _sparse_product(values: Array, starts: Array, rows: Array, entries: Array, out: Array) -> None:
    """Whole groups of samples go along the vector lanes, and the rest one by one."""
    grouped = len(values) // GROUP * GROUP
    lanes = np.empty((values.shape[1] if grouped else 0, GROUP), np.float32)
    sums = np.empty((TILE, GROUP), np.float32)
    for first in range(0, grouped, GROUP):
        for row in range(len(lanes)):
            for lane in range(GROUP):
                lanes[row, lane] = values[np.uint64(first + lane), row]
        for left in range(0, out.shape[1], TILE):
            width = min(TILE, out.shape[1] - left)
            for column in range(width):
                vector = filled(0.0, GROUP)
                for entry in range(starts[left + column], starts[left + column + 1]):
                    at = np.uint64(entry)
                    vector = vector + load(lanes, (rows[at], 0), GROUP) * entries[at]
                store(sums, (column, 0), vector)
            for lane in range(GROUP):
                for column in range(width):
                    out[np.uint64(first + lane), np.uint64(left + column)] = sums[column, lane]
    for sample in range(grouped, len(values)):
        for column in range(out.shape[1]):
            single = filled(0.0, 1)
            for entry in range(starts[column], starts[column + 1]):
                at = np.uint64(entry)
                single = single + load(values, (sample, rows[at]), 1) * entries[at]
            store(out, (sample, column), single)


@compiled
def _blur(
    values: Array,
    sources: Array,
    source_weights: Array,
    targets: Array,
    target_weights: Array,
    shape: tuple[int, int],
    out: Array,
) -> None:
    """The vector lanes run along one row of a window."""
    lattice = np.empty(shape, np.float32)
    terms = np.empty((WINDOW, WINDOW), np.float32)
    for sample in range(len(values)):
        lattice[:] = 0
        for point in range(len(sources)):
            value = values[sample, sources[point, 0]]
            if value == 0:
                continue
            top, left = sources[point, 1], sources[point, 2]
            along = load(source_weights, (point, 1, 0), WINDOW) * value
            for row in range(WINDOW):
                nodes = load(lattice, (top + row, left), WINDOW)
                store(lattice, (top + row, left), nodes + along * source_weights[point, 0, row])
        # Summing across lanes just after storing them would stall, so do it for several at once.
        for first in range(0, len(targets), WINDOW):
            last = min(first + WINDOW, len(targets))
            for point in range(first, last):
                top, left = targets[point, 1], targets[point, 2]
                along = filled(0.0, WINDOW)
                for row in range(WINDOW):
                    nodes = load(lattice, (top + row, left), WINDOW)
                    along = along + nodes * target_weights[point, 0, row]
                along = along * load(target_weights, (point, 1, 0), WINDOW)
                store(terms, (point - first, 0), along)
            for point in range(first, last):
                total = np.float32(0)
                for column in range(WINDOW):
                    total += terms[np.uint64(point - first), column]
                out[sample, targets[point, 0]] = total
