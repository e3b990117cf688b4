"""The frames of an NWB series, in the order in which they were shown."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import ArraySource, LazyArray, open_array, split_key
from retina_cli.core.reading.views import Joined, Scaled, Stacked
from retina_cli.ganglion.importing.formats.nwb.external import files_of, open_external
from retina_cli.ganglion.importing.formats.nwb.session import Session, open_session
from retina_cli.ganglion.importing.formats.nwb.times import names_dataset, times_of

# The schema stores (frame, x, y) and then colour.
ORDERS = {3: "twh", 4: "twhk"}
ROWS_FIRST = {3: "thw", 4: "thwk"}


def open_movie(stimulus: str | Path, frame_times: ArraySource | None) -> LazyArray:
    """FILE or FILE:NAME is a series, read by the schema. A dataset's path gives it as stored."""
    path, key = split_key(stimulus)
    name = str(stimulus)
    with open_session(path) as session:
        if _is_raw(session, key):
            return _raw(session, stimulus, frame_times)
        series = _chosen(session, key, _clock_series(session, frame_times))
        if _template(series) is None:
            series = _showing(session, series, frame_times) or series
        template = _template(series)
        movie = _frames(session, series if template is None else template, name)
        if template is not None:
            movie = _as_shown(movie, series)
        times = times_of(series, name, len(movie)) if hasattr(series, "rate") else None
    if times is not None and len(times) != len(movie):
        if frame_times is None:
            raise RetinaError(f"{name} has {len(movie):,} frames, but {len(times):,} timestamps.")
        times = None
    return replace(movie, frame_times=times)


def external_files(stimulus: str | Path, frame_times: ArraySource | None = None) -> list[Path]:
    """The videos or pictures that hold a series' frames, unless the file holds them itself."""
    path, key = split_key(stimulus)
    with open_session(path) as session:
        if _is_raw(session, key):
            return []
        series = _chosen(session, key, _clock_series(session, frame_times))
        return files_of(series if _template(series) is None else _template(series))


def _is_raw(session: Session, key: str | None) -> bool:
    owner, _, last = (key or "").strip("/").rpartition("/")
    return names_dataset(session, key) or (last == "data" and owner in session.objects)


def _raw(session: Session, stimulus: str | Path, frame_times: ArraySource | None) -> LazyArray:
    place, _, last = str(split_key(stimulus)[1]).strip("/").rpartition("/")
    owner = session.objects.get(place) if last == "data" else None
    if _template(owner) is not None or getattr(owner, "external_file", None) is not None:
        raise RetinaError(f"{stimulus} does not hold the frames. Use {session.path}:{place}.")
    movie = open_array(stimulus)
    if owner is None or frame_times is None:
        return movie
    showing = _showing(session, owner, frame_times)
    return movie if showing is None else _as_shown(movie, showing)


def _chosen(session: Session, key: str | None, clock: Any) -> Any:
    from pynwb import TimeSeries
    from pynwb.base import Images
    from pynwb.image import ImageSeries, IndexSeries

    if key:
        return session.choose("series", key, session.of_type(TimeSeries, Images))
    if isinstance(clock, ImageSeries | IndexSeries):
        return clock
    movies = session.of_type(ImageSeries, IndexSeries)
    series = session.of_type(TimeSeries)
    # A movie among the acquired data is a microscope's or a camera's, unless the user says not.
    for among in (movies, series):
        if shown := {place: item for place, item in among.items() if place.startswith("stimulus/")}:
            return session.choose("stimulus", None, shown)
    others = f" Name a series, as FILE:NAME: {listing(series)}." if series else ""
    raise RetinaError(f"{session.path} has no stimulus.{others}")


def _clock_series(session: Session, frame_times: ArraySource | None) -> Any:
    """The series of this file that `frame_times` names, if it names one."""
    from pynwb import TimeSeries

    if not isinstance(frame_times, str | Path):
        return None
    path, key = split_key(frame_times)
    if not path.exists() or not path.samefile(session.path):
        return None
    series, key = session.of_type(TimeSeries), key and key.strip("/").removesuffix("/timestamps")
    if key and not any(f"/{place}".endswith(f"/{key}") for place in series):
        return None
    return session.choose("series", key, series)


def _template(series: Any) -> Any:
    images = getattr(series, "indexed_images", None)
    return getattr(series, "indexed_timeseries", None) if images is None else images


def _showing(session: Session, template: Any, frame_times: ArraySource | None) -> Any:
    """The IndexSeries that says how a template was shown, if there is one to follow."""
    if frame_times is None:
        if session.place_of(template).startswith("stimulus/presentation/"):
            return None
        users = {at: item for at, item in session.objects.items() if _template(item) is template}
        return session.choose(f"showing of {template.name}", None, users) if users else None
    clock = _clock_series(session, frame_times)
    if (shown := _template(clock)) is None:
        return None
    if shown is not template:
        raise RetinaError(
            f"{frame_times} times the frames of {shown.name}, not of {template.name}. "
            f"Pass {session.path}:{clock.name} as the stimulus too."
        )
    return clock


def _as_shown(template: LazyArray, series: Any) -> LazyArray:
    indices = np.asarray(series.data[:])
    wrong = (indices < 0) | (indices >= len(template)) | (indices % 1 != 0)
    if wrong.any():
        raise RetinaError(
            f"{series.name} shows image {indices[wrong][0]} at frame {np.argmax(wrong)}, but its "
            f"template has images 0 to {len(template) - 1}."
        )
    frames = Joined([template], indices.astype(np.int64))
    return LazyArray(template.name, frames, order=template.order, levels=template.levels)


def _frames(session: Session, item: Any, name: str) -> LazyArray:
    from pynwb.base import Images
    from pynwb.image import ImageSeries

    if isinstance(item, Images):
        return _with_order(_images(item, name))
    if getattr(item, "external_file", None) is not None:
        return open_external(item, name)
    # pynwb's datasets close with its file, so this opens one that lasts.
    if hasattr(item.data, "file"):
        movie = open_array(f"{item.data.file.filename}:{item.data.name}")
    else:
        movie = open_array(f"{session.path}:{session.place_of(item)}/data")
    movie = replace(movie, name=name)
    if (item.conversion, item.offset) != (1, 0):
        movie = LazyArray(name, Scaled(movie, float(item.conversion), float(item.offset)))
    if not isinstance(item, ImageSeries):
        return movie
    return _with_order(movie, ROWS_FIRST if _has_rows_first(item, movie.shape[1:3]) else ORDERS)


def _has_rows_first(series: Any, sides: tuple[int, ...]) -> bool:
    """Many labs store (frame, y, x). That shows where a series states its width and height."""
    for stated in (series.dimension, getattr(series, "field_of_view", None)):
        if stated is not None and len(stated) >= len(sides) == 2:
            width, height = map(float, stated[:2])
            return (width - height) * (sides[0] - sides[1]) < 0
    return False


def _with_order(movie: LazyArray, orders: dict[int, str] = ORDERS) -> LazyArray:
    if movie.ndim not in ORDERS or (movie.ndim == 4 and movie.shape[3] > 4):
        raise RetinaError(
            f"{movie.name} has shape {movie.shape}, not (frame, x, y) or (frame, x, y, colour). "
            "Give the path of its data to read that as stored."
        )
    return replace(movie, order=orders[movie.ndim])


def _images(collection: Any, name: str) -> LazyArray:
    import h5py

    if collection.order_of_images is None:
        raise RetinaError(f"{name} has no order_of_images, so its images have no numbers.")
    ordered = collection.order_of_images.data[:]
    datasets: list[Any] = [getattr(image, "data", None) for image in ordered]
    if not datasets or not all(getattr(dataset, "ndim", 0) in (2, 3) for dataset in datasets):
        raise RetinaError(f"{name} does not hold its images. Pass their folder as the stimulus.")
    if len(shapes := dict.fromkeys(dataset.shape for dataset in datasets)) > 1:
        raise RetinaError(f"The images of {name} differ in size: {listing(shapes, 4)}.")
    files = {path: h5py.File(path) for path in {dataset.file.filename for dataset in datasets}}
    parts = [LazyArray(name, files[data.file.filename][data.name]) for data in datasets]
    images = Stacked(parts)
    return LazyArray(name, _without_alpha(images, name) if images.shape[3:] == (4,) else images)


def _without_alpha(images: Stacked, name: str) -> Stacked:
    """The fourth channel of an RGBAImage is no colour."""
    colours = []
    for image in images.parts:
        pixels = image[:]
        if not pixels[..., 3].min() or np.ptp(pixels[..., 3]):
            raise RetinaError(
                f"{name} has transparent images, and does not say what was behind them. "
                "Save the frames as they were shown."
            )
        colours.append(LazyArray(name, pixels[..., :3]))
    return Stacked(colours)
