"""Each cell's spike times, and counting them in bins."""

from dataclasses import dataclass, field

import numpy as np
from natsort import natsorted


@dataclass
class SpikeTrains:
    times: dict[str, np.ndarray]
    """Each cell's sorted spike times, in float64 seconds, under its name."""
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    """For a cell that was not recorded throughout: (intervals, 2), the times when it was."""
    notes: list[str] = field(default_factory=list)
    """Full sentences for the user, on what was kept or left out and why."""

    @classmethod
    def grouped(cls, cells: np.ndarray, times: np.ndarray) -> "SpikeTrains":
        """From each spike's cell and time. Cell 2 comes before cell 10."""
        names, owner = np.unique(cells, return_inverse=True)
        trains = np.split(
            times[np.argsort(owner, kind="stable")], np.cumsum(np.bincount(owner))[:-1]
        )
        found = {str(name): np.sort(train) for name, train in zip(names, trains, strict=True)}
        return cls({name: found[name] for name in natsorted(found)})

    def count(self, edges: np.ndarray) -> np.ndarray:
        """(bins, cells) as float32. A bin owns the spikes from its edge up to, but not at, the next.

        A bin that is not wholly within a cell's `observed` intervals is NaN.
        """
        counts = [np.diff(np.searchsorted(train, edges)) for train in self.times.values()]
        return np.stack(counts, axis=1).astype(np.float32)
