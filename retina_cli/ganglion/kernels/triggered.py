"""Sums over the windows that lead up to responses. Bins without a response cost nothing."""

import numpy as np

from retina_cli.core.simd import (
    LANES,
    LONG,
    NARROW,
    compiled,
    filled,
    kernel,
    load,
    prange,
    scratch,
    store,
    thread_count,
    threaded,
)

Array = np.ndarray
LAGS_A_VECTOR = LONG // NARROW
LAGS_AT_ONCE = 2 * LAGS_A_VECTOR
STRIPS_AT_ONCE = 4
# This many frames of a strip fit the fastest cache.
FRAMES_A_BLOCK = 400


class TriggeredSums:
    """For each cell, the sum of its weights times the `lags` frames up to each weight's own.

    The movie is cut into strips of 16 pixels. A window of a strip is then one run of memory, which
    stays in the fastest cache while every cell adds it up.
    """

    def __init__(self, cells: int, lags: int, pixels: int) -> None:
        self._lags, self._pixels = lags, pixels
        strips = -(-pixels // NARROW)
        self._sums = scratch(strips, cells, -(-lags // LAGS_AT_ONCE) * LAGS_AT_ONCE, NARROW)

    def add(self, frames: Array, weights: Array) -> None:
        """`frames` (T, pixels) count as their difference from their own mean.

        `weights` (cells, T) must be zero in the first `lags - 1` bins.
        """
        threads, length = thread_count(len(self._sums) // STRIPS_AT_ONCE), self._sums.shape[2]
        rows = scratch(threads, 2, STRIPS_AT_ONCE * NARROW)
        strips = scratch(threads, STRIPS_AT_ONCE, len(frames) + length, NARROW)
        _add(frames, _events(weights, self._lags), rows, strips, self._sums)

    def result(self) -> Array:
        """(cells, lags, pixels), with the newest frame first."""
        by_cell = self._sums[:, :, self._lags - 1 :: -1].transpose(1, 2, 0, 3)
        return by_cell.reshape(*by_cell.shape[:2], -1)[..., : self._pixels]


@compiled
def _events(weights: Array, lags: int) -> tuple[Array, Array, Array]:
    """Where the events of each block and cell start, and each one's first frame and weight."""
    blocks = -(-(weights.shape[1] - lags + 1) // FRAMES_A_BLOCK)
    firsts = np.zeros((blocks, len(weights) + 1), np.int64)
    starts, values = np.empty(weights.size + 1, np.int32), np.empty(weights.size + 1, np.float32)
    count = 0
    for block in range(blocks):
        firsts[block, 0], first = count, block * FRAMES_A_BLOCK
        for cell in range(len(weights)):
            for offset, weight in enumerate(weights[cell, first + lags - 1 :][:FRAMES_A_BLOCK]):
                starts[count], values[count] = first + offset, weight
                count += weight != 0
            firsts[block, cell + 1] = count
    return firsts, starts, values


@kernel
def _cut(frames: Array, first: int, rows: Array, strips: Array) -> None:
    """Copy the pixels from `first` on into `strips`, less their means."""
    row, total = rows[0], rows[1]
    width = min(len(row), frames.shape[1] - first)
    total[:] = 0
    for at in range(len(frames)):
        source = frames[at, first : first + width]
        for pixel in range(width):
            row[pixel] = source[pixel]
        for strip in range(len(strips)):
            values = load(row, (strip * NARROW,), NARROW)
            store(strips, (strip, at, 0), values)
            store(total, (strip * NARROW,), load(total, (strip * NARROW,), NARROW) + values)
    for strip in range(len(strips)):
        mean = load(total, (strip * NARROW,), NARROW) * (1 / len(frames))
        for at in range(len(frames)):
            store(strips, (strip, at, 0), load(strips, (strip, at, 0), NARROW) - mean)


@kernel
def _add_block(strip: Array, firsts: Array, starts: Array, values: Array, sums: Array) -> None:
    for cell in range(len(sums)):
        for older in range(0, sums.shape[1], LAGS_AT_ONCE):
            newer = older + LAGS_A_VECTOR
            left, right = load(sums, (cell, older, 0), LONG), load(sums, (cell, newer, 0), LONG)
            for event in range(firsts[cell], firsts[cell + 1]):
                left = left + values[event] * load(strip, (starts[event] + older, 0), LONG)
                right = right + values[event] * load(strip, (starts[event] + newer, 0), LONG)
            store(sums, (cell, older, 0), left)
            store(sums, (cell, newer, 0), right)


@threaded
def _add(
    frames: Array, events: tuple[Array, Array, Array], rows: Array, strips: Array, sums: Array
) -> None:
    firsts, starts, values = events
    for thread in prange(len(rows)):
        for first in range(thread * STRIPS_AT_ONCE, len(sums), len(rows) * STRIPS_AT_ONCE):
            _cut(frames, first * NARROW, rows[thread], strips[thread])
            for strip in range(min(STRIPS_AT_ONCE, len(sums) - first)):
                for block in firsts:
                    _add_block(strips[thread, strip], block, starts, values, sums[first + strip])


def filtered_rows(traces: Array, course: Array, rows: Array) -> Array:
    """`traces` (T, count) convolved in time with `course`, at `rows` only.

    `count` is a multiple of 16, and no row lies within the first `len(course) - 1`.
    """
    out = np.empty((len(rows), traces.shape[1]), np.float32)
    _filter_rows(traces, course.astype(np.float32), rows, out)
    return out


@compiled
def _filter_rows(traces: Array, course: Array, rows: Array, out: Array) -> None:
    wide = out.shape[1] // LANES * LANES
    for index, row in enumerate(rows):
        for column in range(0, wide, LANES):
            total = filled(0.0, LANES)
            for lag in range(len(course)):
                total = total + course[lag] * load(traces, (row - lag, column), LANES)
            store(out, (index, column), total)
        for column in range(wide, out.shape[1], NARROW):
            rest = filled(0.0, NARROW)
            for lag in range(len(course)):
                rest = rest + course[lag] * load(traces, (row - lag, column), NARROW)
            store(out, (index, column), rest)
