"""Telling how one matrix holds spikes: as a vector, as cell and time, or padded with NaN."""

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.importing.trains import SpikeTrains

BINNED = "looks like counts in bins, not spike times. Pass it as --response."
WAYS_OUT = "Save a vector for each cell, or (spikes, 2): a whole-numbered cell, then a time."
# So many values settle what a column is, and sorting all of them would be slow.
SAMPLE = 100_000
FEW_ROWS = 20


def from_matrix(matrix: np.ndarray, source: str) -> SpikeTrains:
    """Times stay in the file's unit, and may still hold the NaN that padded them."""
    if sum(size > 1 for size in matrix.shape) <= 1:
        if is_binned(matrix.ravel()):
            raise RetinaError(f"{source} {BINNED}")
        return SpikeTrains({"0": matrix.ravel()})
    tables = [table for table in (matrix, matrix.T) if table.shape[1] == 2]
    readings = [table for table in tables if _is_cell_and_time(table)]
    notes = []
    if not readings and len(tables) == 1 and _is_cell_and_time(tables[0][:, ::-1], repeats=True):
        readings = [tables[0][:, ::-1]]
        notes = [f"{source} has the time first and the cell second."]
    if len(readings) == 1:
        cells, times = readings[0].T
        if np.isnan(times).any():
            raise RetinaError(f"{source} has spikes whose time is NaN. Remove them.")
        found = SpikeTrains.grouped(cells.astype(np.int64), times)
        found.notes += notes
        return found
    if np.isnan(matrix).any():
        return _padded(matrix, source)
    if is_binned(matrix.ravel()):
        raise RetinaError(f"{source} {BINNED}")
    raise RetinaError(
        f"{source} has shape {matrix.shape}, and nothing says which values are whose. {WAYS_OUT}"
    )


def is_binned(values: np.ndarray) -> bool:
    """Counts are a few whole numbers over and over, whereas times hardly repeat."""
    sample = values[:SAMPLE][~np.isnan(values[:SAMPLE])]
    return not (sample % 1).any() and len(sample) > 8 * len(np.unique(sample[sample != 0])) + 8


def _is_cell_and_time(table: np.ndarray, repeats: bool = False) -> bool:
    if (table[:, 0] % 1).any():
        return False
    cells, times = table[:SAMPLE].T
    names, whole = len(np.unique(cells)), not (times % 1).any()
    # Two cells' counts repeat whole rows. A cell does not fire twice at once.
    if whole and 2 * len(np.unique(table[:SAMPLE], axis=0)) < len(times):
        return False
    # Only its repeats mark a column as the cell, unless a small table has fractions in the other.
    if repeats or whole or len(times) > FEW_ROWS or np.isnan(times).any():
        return names < len(np.unique(times)) and names <= 0.9 * len(cells)
    return True


def _padded(matrix: np.ndarray, source: str) -> SpikeTrains:
    """Each cell's times rise, and then its padding begins."""
    layouts = {"row": matrix, "column": matrix.T}
    fitting = {
        axis: cells
        for axis, cells in layouts.items()
        if not (np.isnan(cells[:, :-1]) & ~np.isnan(cells[:, 1:])).any()
    }
    if len(fitting) > 1:
        fitting = {axis: cells for axis, cells in fitting.items() if not (np.diff(cells) < 0).any()}
    if len(fitting) != 1:
        raise RetinaError(
            f"{source} has shape {matrix.shape}, and its NaN do not show whether rows or columns "
            f"are cells. {WAYS_OUT}"
        )
    ((axis, cells),) = fitting.items()
    if any(map(is_binned, cells)):
        raise RetinaError(f"{source} {BINNED}")
    note = f"Each {axis} of {source} is a cell, padded with NaN."
    return SpikeTrains({str(number): train for number, train in enumerate(cells)}, notes=[note])
