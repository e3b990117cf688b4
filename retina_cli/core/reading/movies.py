"""A video, a stack or a folder of pictures as one array, at full size and with its own values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import LazyArray, spans
from retina_cli.core.reading.folders import list_sources
from retina_cli.core.reading.kinds import is_zarr
from retina_cli.core.reading.picture_kinds import READABLE, TIFFS, UNREADABLE
from retina_cli.core.reading.pictures import PIXELS_PER_BLOCK, read_frames
from retina_cli.core.reading.samples import Picture, narrowest
from retina_cli.core.storage.cache import temporary_file


def is_picture_source(path: Path) -> bool:
    """Whether it is a video, a picture or a TIFF file, or a folder that is not a store."""
    if path.is_dir():
        return not is_zarr(path)
    return path.suffix.lower() in READABLE | set(UNREADABLE)


def source_files(path: Path) -> list[Path]:
    """The files that `open_picture_movie` reads, in order."""
    return list_sources([path])


def open_picture_movie(path: Path) -> LazyArray:
    """(T, H, W), or (T, H, W, 3) if any frame has colour. It is decoded once, to the disk."""
    seconds, extremes, colour = [], [], False
    with temporary_file(".raw") as copy:
        with copy.open("wb") as file:
            for picture in _matching_frames(path):
                values = picture.values
                if values.ndim == 3 and (values == values[..., :1]).all():
                    values = values[..., 0]
                if values.ndim == 3 and not colour:
                    file.flush()
                    _grey_to_colour(copy, values.dtype)
                    file.seek(0, 2)
                    colour = True
                elif values.ndim == 2 and colour:
                    values = np.dstack([values] * 3)
                file.write(values.tobytes())
                seconds.append(picture.seconds)
                extremes += [values.min(), values.max()]
        data = np.memmap(copy, values.dtype, "r", shape=(len(seconds), *values.shape))
    movie = LazyArray(str(path), data, order="thwk" if colour else "thw")
    if path.suffix.lower() in TIFFS and not path.is_dir():
        _unfold_pages(movie, path)
    if values.dtype.kind != "f":
        movie.levels = narrowest(picture.ranges, [np.array(extremes)])
    elif len(picture.ranges) > 1:  # A float's type alone says nothing of its range.
        movie.levels = picture.ranges[-1]
    if None not in seconds:
        movie.frame_times = np.cumsum(np.array([0, *seconds[:-1]], float))
    return movie


def _unfold_pages(movie: LazyArray, path: Path) -> None:
    """The pages of a hyperstack run over channels or trials as well as time."""
    from retina_cli.core.reading.tiff import page_axes

    axes, lengths = page_axes(path)
    if len(lengths) > 1 and np.prod(lengths) == len(movie):
        movie.data = movie.data.reshape(*lengths, *movie.shape[1:])
        two_grey_axes = movie.ndim == 4 and "C" in axes
        movie.order = ("kthw" if axes[0] == "C" else "tkhw") if two_grey_axes else None


def _matching_frames(path: Path) -> Iterator[Picture]:
    first = None
    for file in source_files(path):
        for index, picture in enumerate(read_frames(file)):
            (height, width), (black, white) = picture.values.shape[:2], picture.ranges[-1]
            form = f"{width}x{height} pixels of {picture.values.dtype} from {black:g} to {white:g}"
            name = f"frame {index} of {file}" if index else str(file)
            first = first or (name, form)
            if form != first[1]:
                raise RetinaError(
                    f"The frames of a movie must have one size and depth, but {name} has {form}, "
                    f"and {first[0]} has {first[1]}."
                )
            yield picture


def _grey_to_colour(path: Path, dtype: np.dtype) -> None:
    """Write each value three times. Going backwards, nothing is overwritten before it is read."""
    size = dtype.itemsize
    with path.open("r+b") as file:
        for part in reversed(list(spans(path.stat().st_size // size, PIXELS_PER_BLOCK))):
            file.seek(part.start * size)
            grey = np.frombuffer(file.read((part.stop - part.start) * size), dtype)
            file.seek(3 * part.start * size)
            file.write(grey.repeat(3).data)
