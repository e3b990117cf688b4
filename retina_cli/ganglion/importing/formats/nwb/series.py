"""Responses in an NWB series, such as a RoiResponseSeries."""

from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import LazyArray, open_array, split_key
from retina_cli.ganglion.importing.formats.nwb.session import open_session
from retina_cli.ganglion.importing.formats.nwb.times import names_dataset, times_of


def open_series(source: str | Path) -> LazyArray:
    """FILE:NAME is in the series' own unit, and the path of a plain dataset is read as stored."""
    path, key = split_key(source)
    with open_session(path) as session:
        from pynwb import TimeSeries

        if names_dataset(session, key):
            series = session.objects.get(str(key).strip("/").removesuffix("/data"))
            array = open_array(source)
        else:
            series = session.choose("series", key, session.of_type(TimeSeries))
            if series.conversion != 1 or series.offset:
                array = open_array(series.get_data_in_units(), str(source))
            else:
                array = open_array(f"{path}:{session.place_of(series)}/data")
        if not (isinstance(series, TimeSeries) and (invalid := session.invalid_times())):
            return array
        return _with_gaps(array, times_of(series, array.name), invalid)


def _with_gaps(
    array: LazyArray, times: np.ndarray | None, invalid: list[tuple[float, float]]
) -> LazyArray:
    """With NaN for each sample that was taken within an invalid interval."""
    if times is None or len(times) not in array.shape:
        raise RetinaError(
            f"{array.name} has no time for each sample, so the file's invalid_times cannot be "
            "applied. Save the samples as an array, with NaN for those that are invalid."
        )
    array.missing_allowed = True
    values = array[:].astype(np.result_type(array.dtype, np.float32), copy=False)
    by_time = np.moveaxis(values, array.shape.index(len(times)), 0)
    for start, stop in invalid:
        by_time[(start <= times) & (times <= stop)] = np.nan
    return LazyArray(array.name, values)
