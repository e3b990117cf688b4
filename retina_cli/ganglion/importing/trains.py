"""Each cell's spike times, and counting them in bins."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from natsort import natsorted

from retina_cli.core.reading.arrays import distinct_labels, spans

SPIKES_AT_ONCE = 2**17
THREADS = 2
# Below this many spikes, numpy has finished before numba has loaded.
SPIKES_WORTH_COMPILING = 10_000_000
# Seconds by which rounding may put a bin's edge outside the interval that it shares.
SLACK = 1e-6


# The columns in which a verdict on a unit may stand, the curator's before the sorter's.
LABEL_COLUMNS = ("quality", "group", "label", "kslabel", "ks_label")


@dataclass
class SpikeTrains:
    times: dict[str, np.ndarray]
    """Each cell's sorted spike times, in float64 seconds, under its name."""
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    """For a cell that was not recorded throughout: (intervals, 2), the times when it was."""
    notes: list[str] = field(default_factory=list)
    """Full sentences for the user, on what was kept or left out and why."""
    labels: dict[str, str] = field(default_factory=dict)
    """The sorter's or the curator's verdict on each cell, where the file has one."""

    @classmethod
    def grouped(cls, cells: np.ndarray, times: np.ndarray) -> "SpikeTrains":
        """From each spike's cell and time. Cell 2 comes before cell 10."""
        owners, labels = numbered(cells.__getitem__, len(cells))
        return cls.gathered(owners, [str(label) for label in labels], times.__getitem__)

    @classmethod
    def gathered(
        cls,
        owners: np.ndarray,
        names: Sequence[str | None],
        seconds: Callable[[slice], np.ndarray],
    ) -> "SpikeTrains":
        """A counting sort, in pieces, so that only the result is ever held whole.

        Arguments:
            owners: Each spike's cell, as a place in `names`.
            names: The spikes of a cell named None are left out.
            seconds: Gives the times of a run of spikes.
        """
        pieces = list(spans(len(owners), SPIKES_AT_ONCE))
        kept = np.array([name is not None for name in names], bool)
        sizes = np.zeros((len(pieces), len(names)), np.int64)
        for number, piece in enumerate(pieces):
            sizes[number] = np.bincount(owners[piece], minlength=len(names)) * kept
        ends = np.cumsum(sizes.sum(0))
        # Where each piece's spikes of each cell go, less where they are once the piece is sorted.
        shifts = ends - sizes.sum(0) + sizes.cumsum(0) - sizes.cumsum(1)
        times = np.empty(sizes.sum())

        def place(piece: slice, counts: np.ndarray, shift: np.ndarray) -> None:
            cells, values = owners[piece].astype(np.min_scalar_type(len(names))), seconds(piece)
            if not kept.all():
                wanted = kept[cells]
                cells, values = cells[wanted], values[wanted]
            places = np.repeat(shift, counts)
            places += np.arange(len(cells))
            times[places] = values.take(np.argsort(cells, kind="stable"))

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(place, pieces, sizes, shifts))
        trains = zip(names, np.split(times, ends)[:-1], strict=True)
        found = {name: train for name, train in trains if name is not None}
        for train in found.values():
            if not (train[1:] >= train[:-1]).all():
                train.sort()
        return cls({name: found[name] for name in natsorted(found)})

    def label(self, cell: str, verdict: str) -> None:
        """Keep a cell's first verdict. A number is none, since only the lab knows its scale."""
        if any(map(str.isalpha, verdict)) and verdict.lower() not in ("unsorted", "nan"):
            self.labels.setdefault(cell, verdict)

    def leave_out(self, cells: Iterable[str]) -> None:
        for cell in cells:
            for each in (self.times, self.observed, self.labels):
                each.pop(cell, None)

    def count(self, edges: np.ndarray) -> np.ndarray:
        """(bins, cells) as float32. A bin owns the spikes from its edge to just before the next.

        A bin that is not wholly within a cell's `observed` intervals is NaN.
        """
        edges, trains = np.ascontiguousarray(edges, np.float64), list(self.times.values())
        counts = np.zeros((len(edges) - 1, len(trains)), np.float32)
        if sum(map(len, trains)) >= SPIKES_WORTH_COMPILING:
            from retina_cli.ganglion.importing.binning import add_counts

            add_counts(trains, edges, counts)
        else:
            for cell, train in enumerate(trains):
                inside = train[slice(*train.searchsorted(edges[[0, -1]]))]
                bins = edges.searchsorted(inside, side="right") - 1
                counts[:, cell] = np.bincount(bins, minlength=len(counts))
        for cell, name in enumerate(self.times):
            if name in self.observed:
                counts[~_covered(edges, self.observed[name]), cell] = np.nan
        return counts


def numbered(labels: Callable[[slice], np.ndarray], length: int) -> tuple[np.ndarray, list]:
    """Each spike's place among the distinct labels, in few bytes, and those labels."""
    places: dict[object, int] = {}
    owners = np.empty(length, np.uint8)
    for piece in spans(length, SPIKES_AT_ONCE):
        distinct, inverse = distinct_labels(labels(piece))
        known = [places.setdefault(label, len(places)) for label in distinct.tolist()]
        owners = owners.astype(np.min_scalar_type(len(places)), copy=False)
        owners[piece] = np.array(known, owners.dtype).take(inverse)
    return owners, list(places)


def _covered(edges: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Whether each bin lies within the intervals, which may touch, overlap or be out of order."""
    if not len(intervals):
        return np.zeros(len(edges) - 1, bool)
    starts, stops = intervals[np.argsort(intervals[:, 0])].T
    stops = np.maximum.accumulate(stops)
    gap = starts[1:] > stops[:-1] + SLACK
    starts, stops = starts[np.r_[True, gap]], stops[np.r_[gap, True]]
    within = np.searchsorted(starts, edges[:-1] + SLACK, side="right") - 1
    return (within >= 0) & (edges[1:] <= stops[within] + SLACK)
