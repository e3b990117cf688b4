"""The times of an NWB series."""

from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource, open_array, split_key
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.nwb.external import open_external
from retina_cli.ganglion.importing.formats.nwb.session import Session, open_session

# Datasets that the schema gives in seconds.
IN_SECONDS = ("timestamps", "start_time", "stop_time", "timestamp")


def read_times(source: ArraySource, clock: Clock) -> np.ndarray:
    """FILE:NAME takes a series' times, or the starts of a table's intervals, by name or path."""
    path, key = split_key(str(source))
    with open_session(path) as session:
        from pynwb import TimeSeries
        from pynwb.epoch import TimeIntervals

        owner, _, last = (key or "").strip("/").rpartition("/")
        if last != "timestamps" and names_dataset(session, key):
            stated = "s" if last in IN_SECONDS else None
            return clock.seconds(np.atleast_1d(np.squeeze(open_array(source)[:])), source, stated)
        among = session.of_type(TimeSeries, TimeIntervals) if key else session.of_type(TimeSeries)
        item = session.choose("series", owner if last == "timestamps" else key, among)
        name = f"{path}:{item.name}"
        times = item["start_time"].data[:] if isinstance(item, TimeIntervals) else None
        times = times_of(item, name) if times is None else times
        if times is None or not len(times):
            session.check_links(item.name)
            raise RetinaError(f"{name} has no timestamps, nor a rate and samples. Name another.")
    if not np.isfinite(times).all():
        raise RetinaError(f"{name} has no time for sample {np.argmin(np.isfinite(times))}.")
    return clock.seconds(times, source, "s")


def names_dataset(session: Session, key: str | None) -> bool:
    """Whether a key is the path of a plain dataset, rather than of something in the schema."""
    import h5py

    with h5py.File(session.path) as file:
        return bool(key) and isinstance(file.get(key), h5py.Dataset)


def times_of(series: Any, name: str, length: int | None = None) -> np.ndarray | None:
    """In seconds, or None where the series has no clock. `length` saves counting its frames."""
    if series.timestamps is not None:
        return np.asarray(series.timestamps[:], np.float64)
    if not series.rate or not 0 < series.rate < np.inf:
        return None
    if length is None and getattr(series, "external_file", None) is not None:
        length = series.num_samples or len(open_external(series, name))
    length = len(series.data) if length is None else length
    return float(series.starting_time or 0) + np.arange(length) / float(series.rate)
