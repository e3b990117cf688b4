"""Responses in an NWB series, such as a RoiResponseSeries."""

from pathlib import Path

from retina_cli.core.reading.arrays import LazyArray, open_array, split_key
from retina_cli.ganglion.importing.formats.nwb.session import open_session
from retina_cli.ganglion.importing.formats.nwb.times import names_dataset


def open_series(source: str | Path) -> LazyArray:
    """FILE:NAME is in the series' own unit, and the path of a plain dataset is read as stored."""
    path, key = split_key(source)
    with open_session(path) as session:
        from pynwb import TimeSeries

        if names_dataset(session, key):
            return open_array(source)
        series = session.choose("series", key, session.of_type(TimeSeries))
        if series.conversion != 1 or series.offset:
            return open_array(series.get_data_in_units(), str(source))
        return open_array(f"{path}:{session.place_of(series)}/data")
