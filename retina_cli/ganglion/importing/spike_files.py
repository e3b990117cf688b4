"""Spike times as labs hold them: CSV, .npy, a Kilosort or Phy folder, and NWB."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, reading, require_extra, unknown
from retina_cli.core.reading.arrays import ArraySource, name_of, open_array, split_key
from retina_cli.core.reading.spreadsheets import Sheet, read_sheet

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
TIME_UNITS = (*SECONDS_IN, "samples")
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
SHEETS = (".csv", ".tsv", ".txt")

Spikes = dict[str, np.ndarray]


@dataclass
class Clock:
    """How to turn a file's times into seconds. `option` is the flag that gives `unit`."""

    option: str
    unit: str | None
    sample_rate: float | None

    def seconds(self, times: np.ndarray, source: object, stated: str | None = None) -> np.ndarray:
        """`stated` is the unit that the file itself declares."""
        if not (unit := self.unit or stated):
            raise UsageError(
                f"{source} does not say its time unit. Pass {self.option} s, ms, us or samples."
            )
        if unit not in TIME_UNITS:
            raise UsageError(unknown("time unit", unit, TIME_UNITS))
        if stated not in (None, unit):
            raise UsageError(f"{source} is in {stated}, not {unit}. Leave {self.option} out.")
        if unit != "samples":
            return times.astype(np.float64) * SECONDS_IN[unit]
        if not self.sample_rate or self.sample_rate <= 0:
            raise UsageError(f"{source} counts samples. Pass --sample-rate HZ.")
        return times.astype(np.float64) / self.sample_rate


def read_spikes(spikes: ArraySource, clock: Clock, all_units: bool = False) -> Spikes:
    """Each cell's sorted spike times, in seconds."""
    source = Path(name_of(spikes, "the array of spikes"))
    suffix = split_key(source)[0].suffix.lower()
    if source.is_dir():
        return _phy(source, clock, all_units)
    if all_units:
        raise UsageError(f"--all-units is for a Phy folder, and every unit of {source} is kept.")
    if suffix == ".nwb":
        return _nwb(source, clock)
    if suffix in SHEETS:
        sheet = read_sheet(source, {"cell": CELL_HEADERS, "time": ANY_TIME_HEADER}, TIME_HEADERS)
        return _by_cell(np.array(sheet.texts("cell")), _sheet_seconds(sheet, clock))
    table = open_array(spikes, str(source))[:]
    if table.ndim == 1:
        return _by_cell(np.zeros(len(table), int), clock.seconds(table, source))
    if (
        table.ndim != 2
        or table.shape[1] != 2
        or (table[:, 0] % 1).any()
        or len(np.unique(table[:, 0])) > len(np.unique(table[:, 1]))
    ):
        raise RetinaError(f"{source} must be (spikes, 2): a whole-numbered cell, then a time.")
    return _by_cell(table[:, 0].astype(np.int64), clock.seconds(table[:, 1], source))


def read_frame_times(times: ArraySource, clock: Clock) -> np.ndarray:
    """When each frame came on, in seconds. FILE.nwb:NAME takes the times of that stimulus."""
    path, key = split_key(source := name_of(times, "the array of frame times"))
    if path.suffix.lower() in SHEETS:
        return _sheet_seconds(read_sheet(path, {"time": ANY_TIME_HEADER}, TIME_HEADERS), clock)
    if path.suffix.lower() != ".nwb":
        return clock.seconds(open_array(times, source)[:], source)
    require_extra("nwb", "pynwb")
    from pynwb import NWBHDF5IO

    with reading(path, "NWB"), NWBHDF5IO(path, "r") as file:
        stimuli = file.read().stimulus
        name = key or (next(iter(stimuli)) if len(stimuli) == 1 else "")
        if name not in stimuli:
            raise RetinaError(f"{path}: " + unknown("stimulus", name, stimuli))
        return clock.seconds(np.asarray(stimuli[name].get_timestamps()), source, "s")


def phy_sample_rate(spikes: ArraySource) -> float | None:
    """From params.py, which is read as text and never run."""
    if not (isinstance(spikes, str | Path) and (params := Path(spikes, "params.py")).is_file()):
        return None
    found = re.search(rb"sample_rate\s*=\s*(\d[\d_]*\.?\d*(?:[eE]\+?\d+)?)", params.read_bytes())
    return float(found[1]) if found else None


def _sheet_seconds(sheet: Sheet, clock: Clock) -> np.ndarray:
    stated = next((unit for unit in TIME_UNITS if unit in sheet), None)
    return clock.seconds(sheet.numbers("time"), sheet.path, stated)


def _by_cell(cells: np.ndarray, times: np.ndarray) -> Spikes:
    names, owner = np.unique(cells, return_inverse=True)
    trains = np.split(times[np.argsort(owner, kind="stable")], np.cumsum(np.bincount(owner))[:-1])
    spikes = {str(name): np.sort(train) for name, train in zip(names, trains, strict=True)}
    # Cell 2 comes before cell 10.
    return dict(
        sorted(spikes.items(), key=lambda item: re.sub(r"\d+", lambda n: n[0].zfill(20), item[0]))
    )


def _phy(folder: Path, clock: Clock, all_units: bool) -> Spikes:
    samples = open_array(folder / "spike_times.npy")[:].ravel()
    clusters = open_array(folder / "spike_clusters.npy")[:].ravel()
    if len(samples) != len(clusters):
        raise RetinaError(f"{folder}: spike_times.npy and spike_clusters.npy differ in length.")
    spikes = _by_cell(clusters, clock.seconds(samples, folder, "samples"))
    if all_units:
        return spikes
    # Phy's curation overrules Kilosort's own labels.
    for path in (folder / "cluster_group.tsv", folder / "cluster_KSLabel.tsv"):
        if path.exists():
            sheet = read_sheet(path, {"id": ("cluster_id", "id")}, {"label": ("group", "kslabel")})
            labels = sheet.cells.get("label", ())
            good = {
                name
                for name, label in zip(sheet.texts("id"), labels, strict=False)
                if label.lower() == "good"
            }
            if kept := {name: train for name, train in spikes.items() if name in good}:
                return kept
            break
    raise RetinaError(f"{folder} labels no unit as good. Curate it in Phy, or pass --all-units.")


def _nwb(path: Path, clock: Clock) -> Spikes:
    require_extra("nwb", "pynwb")
    from pynwb import NWBHDF5IO

    with reading(path, "NWB"), NWBHDF5IO(path, "r") as file:
        if (units := file.read().units) is None:
            raise RetinaError(f"{path} has no units table. Sort its spikes first.")
        return {
            str(name): np.sort(clock.seconds(np.asarray(units["spike_times"][row]), path, "s"))
            for row, name in enumerate(units.id[:])
        }
