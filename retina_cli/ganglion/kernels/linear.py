"""Linear filters for a stream, which read only the runs of pixels where a cell has weights."""

from collections.abc import Callable

import numpy as np

from retina_cli.core.simd import NARROW, compiled, filled, load, scratch, store

Array = np.ndarray


def frame_filter(maps: Array, taps: Array) -> Callable[[Array], Array]:
    """A function from the next frame (pixels,) to each cell's output (cells,).

    `maps` is (cells, rank, pixels), and `taps` (cells, rank, lags) with the oldest first.
    """
    cells, rank, pixels = maps.shape
    runs = np.pad(maps, ((0, 0), (0, 0), (0, -pixels % NARROW))).reshape(cells, rank, -1, NARROW)
    cell, run = np.nonzero(runs.any(axis=(1, 3)))
    weights = np.ascontiguousarray(runs[cell, :, run].swapaxes(0, 1))
    layout = np.searchsorted(cell, np.arange(cells + 1)), NARROW * run, weights
    padded, past, slot = scratch(runs.shape[2] * NARROW), np.zeros_like(taps), -1

    def step(frame: Array) -> Array:
        nonlocal slot
        slot, padded[:pixels] = (slot + 1) % taps.shape[2], frame
        return _step(padded, layout, taps, past, slot)

    return step


@compiled
def _step(
    frame: Array, layout: tuple[Array, Array, Array], taps: Array, past: Array, slot: int
) -> Array:
    """`past` is a ring of the frames' products with the maps, and the newest goes in `slot`."""
    first_run, starts, weights = layout
    cells, rank, lags = taps.shape
    outputs, lanes = np.zeros(cells, np.float32), np.empty(NARROW, np.float32)
    for cell in range(cells):
        for part in range(rank):
            total = filled(0.0, NARROW)
            for run in range(first_run[cell], first_run[cell + 1]):
                seen = load(frame, (starts[run],), NARROW)
                total = total + seen * load(weights, (part, run, 0), NARROW)
            store(lanes, (0,), total)
            past[cell, part, slot] = lanes.sum()
            for lag in range(lags):
                # A negative index counts from the ring's end.
                outputs[cell] += taps[cell, part, lag] * past[cell, part, slot + 1 + lag - lags]
    return outputs
