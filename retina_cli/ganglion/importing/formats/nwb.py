"""Neurodata Without Borders: units, and the stimuli that were shown."""

from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, reading, require_extra, unknown
from retina_cli.core.reading.arrays import ArraySource, LazyArray, open_array, split_key
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.trains import SpikeTrains


def read_spikes(source: ArraySource, clock: Clock) -> SpikeTrains:
    path = Path(str(source))
    require_extra("nwb", "pynwb")
    from pynwb import NWBHDF5IO

    with reading(path, "NWB"), NWBHDF5IO(path, "r") as file:
        if (units := file.read().units) is None:
            raise RetinaError(f"{path} has no units table. Sort its spikes first.")
        times = {
            str(name): np.sort(clock.seconds(np.asarray(units["spike_times"][row]), path, "s"))
            for row, name in enumerate(units.id[:])
        }
    return SpikeTrains(times)


def read_times(source: ArraySource, clock: Clock) -> np.ndarray:
    """FILE.nwb:NAME takes the times of that stimulus."""
    path, key = split_key(str(source))
    require_extra("nwb", "pynwb")
    from pynwb import NWBHDF5IO

    with reading(path, "NWB"), NWBHDF5IO(path, "r") as file:
        stimuli = file.read().stimulus
        name = key or (next(iter(stimuli)) if len(stimuli) == 1 else "")
        if name not in stimuli:
            raise RetinaError(f"{path}: " + unknown("stimulus", name, stimuli))
        return clock.seconds(np.asarray(stimuli[name].get_timestamps()), source, "s")


def open_movie(stimulus: str | Path, frame_times: ArraySource | None) -> LazyArray:
    """The frames in the order in which they were shown."""
    return open_array(stimulus)
