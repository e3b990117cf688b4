"""Opening a stimulus of any kind: an array, a video, pictures, or a series of an NWB file."""

from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import ArraySource, LazyArray, blocks, open_array
from retina_cli.ganglion.data.levels import Extent
from retina_cli.ganglion.importing.axes import Arranged
from retina_cli.ganglion.importing.formats import is_nwb
from retina_cli.ganglion.importing.onsets import usual_gap


def open_movie(
    source: ArraySource, frame_times: ArraySource | None = None, name: str = "The movie"
) -> LazyArray:
    """`frame_times` matters where it names a series that shows the frames in its own order."""
    if isinstance(source, str | Path):
        from retina_cli.core.reading.movies import is_picture_source, open_picture_movie

        if is_nwb(source):
            from retina_cli.ganglion.importing.formats import nwb

            return nwb.open_movie(source, frame_times)
        if is_picture_source(Path(source)):
            return open_picture_movie(Path(source))
    return open_array(source, name)


def declared_frame_rate(movie: LazyArray) -> float | None:
    """That of the file's own frame times."""
    if movie.frame_times is None or len(movie.frame_times) < 2:
        return None
    usual = usual_gap(movie.frame_times)
    return round(1 / usual, 6) if usual > 0 else None


def extent_of(movie: Arranged) -> Extent:
    """From every frame, so that a dark stretch cannot pass for a scale of its own."""
    low, high, total = np.inf, -np.inf, 0.0
    pixels, is_float = int(np.prod(movie.frame_shape)), movie.array.dtype.kind == "f"
    for trial in movie.trials():
        for times in blocks(trial.shape[0], pixels):
            frames = trial[times]
            low, high = min(low, float(frames.min())), max(high, float(frames.max()))
            total += float(frames.sum(dtype=np.float64)) if is_float else 0
    mean = total / (movie.size("n") * movie.size("t") * pixels)
    return Extent(movie.array.dtype, low, high, mean)
