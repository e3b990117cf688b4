"""One module for each kind of file that spikes and times come in."""

from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, listing
from retina_cli.core.reading.arrays import ArraySource, split_key
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.trains import SpikeTrains

# The module for a file, by its ending. Any other is read as an array, and a folder is Phy's if it
# holds spike_times.npy, and else holds one text file for each cell.
BY_SUFFIX = {".csv": "sheets", ".tsv": "sheets", ".txt": "sheets", ".nwb": "nwb"}
# Labs have many words for a good unit and few for a bad one, so only these are left out.
NO_SINGLE_CELL = {
    "noise",
    "mua",
    "multi",
    "multiunit",
    "bad",
    "poor",
    "artifact",
    "artefact",
    "rejected",
}


class SpikeFormat(Protocol):
    def read_spikes(self, source: ArraySource, clock: Clock) -> SpikeTrains: ...

    def read_times(self, source: ArraySource, clock: Clock) -> np.ndarray:
        """The onsets of frames, or the times of a trace's samples, in seconds."""


def is_nwb(source: ArraySource) -> bool:
    return isinstance(source, str | Path) and split_key(source)[0].suffix.lower() == ".nwb"


def format_of(source: ArraySource) -> SpikeFormat:
    name = "arrays"
    if isinstance(source, str | Path):
        path = split_key(source)[0]
        name = "sheets" if path.is_dir() else BY_SUFFIX.get(path.suffix.lower(), name)
    return cast(SpikeFormat, import_module(f"{__name__}.{name}"))


def read_spikes(source: ArraySource, clock: Clock, all_units: bool) -> SpikeTrains:
    from retina_cli.ganglion.importing.formats import phy

    if isinstance(source, str | Path) and phy.is_phy(Path(source)):
        return phy.read_spikes(Path(source), clock, all_units)
    spikes = format_of(source).read_spikes(source, clock)
    if not all_units:
        _leave_out_rejected(spikes, source)
    elif not spikes.labels:
        raise UsageError("--all-units has no effect, since these units have no labels.")
    return spikes


def _leave_out_rejected(spikes: SpikeTrains, source: ArraySource) -> None:
    rejected = {
        cell: label
        for cell, label in spikes.labels.items()
        if "".join(filter(str.isalpha, label)).lower() in NO_SINGLE_CELL
    }
    if rejected and len(rejected) == len(spikes.times):
        raise RetinaError(
            f"{source} has no good unit, only {_tally(rejected)}. --all-units keeps them."
        )
    spikes.leave_out(rejected)
    if spikes.labels:
        spikes.notes.append(f"Kept {_tally(spikes.labels)}.")
    if rejected:
        spikes.notes.append(f"Left out {_tally(rejected)}. --all-units keeps them.")


def _tally(labels: dict[str, str]) -> str:
    counts = Counter(labels.values()).most_common()
    return listing((f"{count} labelled {label}" for label, count in counts), 6)
