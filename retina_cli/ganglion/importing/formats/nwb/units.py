"""The units tables of an NWB file."""

from itertools import combinations
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import ArraySource, split_key
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.nwb.session import Session, open_session
from retina_cli.ganglion.importing.trains import LABEL_COLUMNS, SpikeTrains

# Columns that say where a unit was recorded, in the order in which they are tried for its name.
SITES = ("electrode_group", "probe", "shank", "group", "tetrode", "channel", "electrode")
ALWAYS = np.array([[-np.inf, np.inf]])


def read_spikes(source: ArraySource, clock: Clock) -> SpikeTrains:
    """FILE is its main table, or else all of its tables. FILE:A or FILE:A,B names them."""
    path, key = split_key(str(source))
    found = SpikeTrains({})
    with open_session(path) as session:
        tables = _tables(session, key, found.notes)
        for label, table in zip(_labels(list(tables)), tables.values(), strict=True):
            _add_units(found, table, label, clock, str(source))
        invalid = session.invalid_times()
    if not found.times:
        raise RetinaError(f"{source} has a units table with no units. Sort its spikes first.")
    found.notes.insert(0, f"Read {len(found.times)} units of {listing(tables)} in {path}.")
    if found.observed:
        found.notes.append(
            f"{len(found.observed)} of them have obs_intervals, and count as unknown outside those."
        )
    if invalid:
        found.notes.append(f"Its {len(invalid)} intervals of invalid_times count as unknown.")
        for name in found.times:
            found.observed[name] = _without(found.observed.get(name, ALWAYS), invalid)
    return found


def _without(intervals: np.ndarray, holes: list[tuple[float, float]]) -> np.ndarray:
    for start, stop in holes:
        parts = np.concatenate([np.minimum(intervals, start), np.maximum(intervals, stop)])
        intervals = parts[parts[:, 0] < parts[:, 1]]
    return intervals


def _tables(session: Session, key: str | None, notes: list[str]) -> dict[str, Any]:
    tables = {
        place: item
        for place, item in session.objects.items()
        if "spike_times" in (getattr(item, "colnames", None) or ())
    }
    if not tables:
        session.check_links("units")
        raise RetinaError(f"{session.path} has no units table with spikes. Sort its spikes first.")
    if key:
        names = [name.removesuffix("/spike_times") for name in key.split(",")]
        chosen = [session.choose("units table", name, tables) for name in names]
        return {session.place_of(table): table for table in chosen}
    if "units" not in tables or len(tables) == 1:
        return tables
    # Beside the main table, another is usually an earlier sorting of the same spikes.
    others = [place for place in tables if place != "units"]
    notes.append(f"Left out {listing(others)}. To add a table, use FILE:units,{others[0]}.")
    return {"units": tables["units"]}


def _labels(places: list[str]) -> list[str]:
    """The shortest prefixes that tell several tables apart."""
    if len(places) == 1:
        return [""]
    for depth in (1, 2):
        labels = ["/".join(place.split("/")[-depth:]) + "/" for place in places]
        if len(set(labels)) == len(places):
            return labels
    return [f"{place}/" for place in places]


def _add_units(found: SpikeTrains, table: Any, label: str, clock: Clock, source: str) -> None:
    names = [label + name for name in _names(table, found.notes)]
    for name, times in zip(names, _ragged(table, "spike_times", source), strict=True):
        if not np.isfinite(times).all():
            times = times[np.isfinite(times)]
            found.notes.append(f"Unit {name} has spike times that are NaN, which are left out.")
        found.times[name] = train = clock.seconds(times.ravel(), source, "s")
        if (train[1:] < train[:-1]).any():
            train.sort()
    if "obs_intervals" in table.colnames:
        for name, spans in zip(names, _ragged(table, "obs_intervals", source), strict=True):
            # A unit that fired was observed, so for it an empty list was just not filled in.
            if spans.size or not len(found.times[name]):
                found.observed[name] = _merged(spans, f"unit {name} in {source}")
    for column in (c for wanted in LABEL_COLUMNS for c in table.colnames if c.lower() == wanted):
        for name, verdict in zip(names, table[column][:], strict=True):
            if isinstance(verdict, str | bytes):
                found.label(name, _text(verdict))


def _ragged(table: Any, name: str, source: str) -> list[np.ndarray]:
    """Each row of a column, from one read of the file."""
    column = table[name]
    if not hasattr(column, "target"):
        return list(map(np.atleast_1d, column.data[:]))
    values, ends = np.asarray(column.target.data[:]), np.asarray(column.data[:], np.int64)
    if (np.diff(ends, prepend=0) < 0).any() or ends.max(initial=0) != len(values):
        raise RetinaError(f"{source} is damaged: {name}_index does not match {name}.")
    return np.split(values, ends)[:-1]


def _merged(intervals: np.ndarray, owner: str) -> np.ndarray:
    """In order, and joined where they touch, so that a bin across the join counts as observed."""
    merged: list[list[float]] = []
    for start, stop in sorted(intervals.reshape(-1, 2).tolist()):
        if not start <= stop:
            raise RetinaError(f"The obs_intervals of {owner} run from {start:g} to {stop:g} s.")
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return np.array(merged, np.float64).reshape(-1, 2)


def _names(table: Any, notes: list[str]) -> list[str]:
    """The ids, after the probe or channel where they start again on each."""
    ids = [str(number) for number in table.id.data[:]]
    if len(set(ids)) == len(ids):
        return ids
    columns = [c for site in SITES for c in table.colnames if site in c.lower()]
    sites = {column: _sites(table, column) for column in dict.fromkeys(columns)}
    for chosen in (*combinations(sites, 1), *combinations(sites, 2)):
        names = [
            "/".join(parts) for parts in zip(*map(sites.__getitem__, chosen), ids, strict=True)
        ]
        if len(set(names)) == len(names):
            notes.append(f"Unit ids repeat, so each name starts with its {' and '.join(chosen)}.")
            return names
    notes.append("Unit ids repeat, so each name starts with its row in the table.")
    return [f"row{row}/{number}" for row, number in enumerate(ids)]


def _sites(table: Any, name: str) -> list[str]:
    column = table[name]
    region = getattr(column, "target", column)
    rows = _ragged(table, name, table.name)
    if hasattr(region, "table"):
        # These are rows of the electrodes table, whose ids are what the lab knows.
        ids = np.asarray(region.table.id.data[:])
        rows = [ids[row[:1]] for row in rows]
    texts = [_text(row.flat[0]) if row.size else "none" for row in rows]
    return [f"{name}{text}" if text.isdigit() else text for text in texts]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(getattr(value, "name", value))
