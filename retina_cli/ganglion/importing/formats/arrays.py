"""Spikes and times in arrays: .npy, .npz, HDF5 and MAT files."""

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource, name_of, open_array
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.trains import SpikeTrains


def read_spikes(spikes: ArraySource, clock: Clock) -> SpikeTrains:
    source = name_of(spikes, "the array of spikes")
    table = open_array(spikes, str(source))[:]
    if table.ndim == 1:
        return SpikeTrains.grouped(np.zeros(len(table), int), clock.seconds(table, source))
    if (
        table.ndim != 2
        or table.shape[1] != 2
        or (table[:, 0] % 1).any()
        or len(np.unique(table[:, 0])) > len(np.unique(table[:, 1]))
    ):
        raise RetinaError(f"{source} must be (spikes, 2): a whole-numbered cell, then a time.")
    return SpikeTrains.grouped(table[:, 0].astype(np.int64), clock.seconds(table[:, 1], source))


def read_times(times: ArraySource, clock: Clock) -> np.ndarray:
    source = name_of(times, "the array of times")
    return clock.seconds(open_array(times, source)[:], source)
