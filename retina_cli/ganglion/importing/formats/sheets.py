"""Spikes and times in CSV and text files."""

from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import ArraySource
from retina_cli.core.reading.spreadsheets import Sheet, read_sheet
from retina_cli.ganglion.importing.clock import TIME_UNITS, Clock
from retina_cli.ganglion.importing.trains import SpikeTrains

TIME_WORDS = (
    "time",
    "times",
    "t",
    "timestamp",
    "onset",
    "spike_time",
    "spike_times",
    "frame_time",
    "frame_times",
)
TIME_HEADERS = {unit: tuple(f"{word}_{unit}" for word in TIME_WORDS) for unit in TIME_UNITS}
ANY_TIME_HEADER = (*TIME_WORDS, *(name for names in TIME_HEADERS.values() for name in names))
CELL_HEADERS = ("cell", "unit", "cluster", "neuron", "cell_id", "unit_id", "cluster_id")


def read_spikes(source: ArraySource, clock: Clock) -> SpikeTrains:
    sheet = read_sheet(
        Path(str(source)), {"cell": CELL_HEADERS, "time": ANY_TIME_HEADER}, TIME_HEADERS
    )
    return SpikeTrains.grouped(np.array(sheet.texts("cell")), _sheet_seconds(sheet, clock))


def read_times(source: ArraySource, clock: Clock) -> np.ndarray:
    return _sheet_seconds(
        read_sheet(Path(str(source)), {"time": ANY_TIME_HEADER}, TIME_HEADERS), clock
    )


def _sheet_seconds(sheet: Sheet, clock: Clock) -> np.ndarray:
    stated = next((unit for unit in TIME_UNITS if unit in sheet), None)
    return clock.seconds(sheet.numbers("time"), sheet.path, stated)
