"""The videos and pictures that an NWB series keeps outside its file."""

from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import LazyArray
from retina_cli.core.reading.views import Joined


def files_of(series: Any) -> list[Path]:
    names = getattr(series, "external_file", None)
    return [] if names is None else [_locate(series, name) for name in names[:]]


def _locate(series: Any, name: str | bytes) -> Path:
    name, home = name.decode() if isinstance(name, bytes) else name, Path(series.container_source)
    # A path from the rig's own computer is no use here, but the file often comes along.
    for place in (name.replace("\\", "/"), PureWindowsPath(name).name):
        if (home.parent / place).exists():
            return home.parent / place
    raise RetinaError(
        f"{home.name}:{series.name} keeps its frames in {name}, which cannot be found. "
        f"Put that file beside {home.name}."
    )


def open_external(series: Any, name: str) -> LazyArray:
    """The frames of all its files, which are upright as in any video."""
    from retina_cli.core.reading.movies import open_picture_movie

    parts = [open_picture_movie(path) for path in files_of(series)]
    if len(kinds := {(part.shape[1:], part.dtype, part.levels) for part in parts}) > 1:
        described = sorted(f"{shape} {dtype}" for shape, dtype, _ in kinds)
        raise RetinaError(f"The files of {name} differ in their frames: {listing(described)}.")
    frames = Joined(parts)
    declared = series.starting_frame
    if len(parts) > 1 and declared is not None and not np.array_equal(declared, frames.starts[:-1]):
        raise RetinaError(
            f"{name} says that its files start at frames {listing(declared, 8)}, but their "
            f"lengths give {listing(frames.starts[:-1], 8)}."
        )
    return LazyArray(name, frames, order=parts[0].order, levels=parts[0].levels)
