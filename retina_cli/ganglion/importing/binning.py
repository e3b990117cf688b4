"""The compiled loop that counts spikes in bins, for recordings large enough to repay numba."""

from collections.abc import Sequence

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.core.simd import compiled

# Neighbouring cells write to the same cache lines, and this many rows of them stay in the cache.
BINS_AT_ONCE = 4096
SLOTS_PER_BIN = 8


def add_counts(trains: Sequence[np.ndarray], edges: np.ndarray, counts: np.ndarray) -> None:
    """Add each sorted train to its column of `counts`, (bins, cells)."""
    trains = [np.ascontiguousarray(train, np.float64) for train in trains]
    for bins in spans(len(counts), BINS_AT_ONCE):
        part = edges[bins.start : bins.stop + 1]
        if part[-1] > part[0]:
            # Edges may be uneven, so time is cut into even slots, and each knows its first bin.
            # Edges and spikes get their slots by the same arithmetic, so rounding cannot part them.
            slots = SLOTS_PER_BIN * len(part)
            scale = slots / (part[-1] - part[0])
            inner = ((part[1:-1] - part[0]) * scale).astype(np.int64)
            first_bin = np.searchsorted(inner, np.arange(slots + 2)).astype(np.uint16)
            rows = counts[bins]
            for cell, train in enumerate(trains):
                _add_train(train, part, first_bin, scale, rows, cell)


@compiled
def _add_train(
    train: np.ndarray,
    edges: np.ndarray,
    first_bin: np.ndarray,
    scale: float,
    counts: np.ndarray,
    cell: int,
) -> None:
    # Unsigned indices spare numba its check for negative ones.
    start, one, column = edges[0], np.uint64(1), np.uint64(cell)
    for time in train[np.searchsorted(train, start) : np.searchsorted(train, edges[-1])]:
        row = np.uint64(first_bin[np.uint64(np.int64((time - start) * scale))])
        row += np.uint64(time >= edges[row + one])  # The usual step, taken without a branch.
        while time >= edges[row + one]:
            row += one
        counts[row, column] += np.float32(1)
