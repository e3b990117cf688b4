"""Telling which axis of a lab's arrays is time and which is cells, from the lengths alone."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reading.arrays import LazyArray

# n: trials or repeats, t: time, c: cells, h and w: a frame. MATLAB labs put time after the frame.
MOVIE_ORDERS = {3: ("thw", "hwt"), 4: ("nthw", "hwtn")}
RESPONSE_ORDERS = {1: ("t",), 2: ("tc", "ct"), 3: ("ntc", "nct", "cnt", "ctn")}
CELL_AXES = {"first": 0, "middle": 1, "last": -1}


@dataclass
class Arranged:
    """An array whose axes are named by the letters of `order`."""

    array: LazyArray
    order: str

    def size(self, axis: str) -> int:
        return self.array.shape[self.order.index(axis)] if axis in self.order else 1

    def read(self, trial: int, times: slice) -> np.ndarray:
        """(T, H, W) of a movie, or (T, cells) of responses."""
        index = tuple({"n": trial, "t": times}.get(axis, slice(None)) for axis in self.order)
        part = np.moveaxis(self.array[index], self.order.replace("n", "").index("t"), 0)
        if "h" in self.order:
            return part
        if part.min() < 0:
            raise RetinaError(f"{self.array.name} has negative values. Give spike counts or rates.")
        return part.reshape(len(part), -1)


def movie_readings(movie: LazyArray) -> list[Arranged]:
    if movie.ndim not in MOVIE_ORDERS:
        raise RetinaError(
            f"{movie.name} has shape {movie.shape}. A movie is (T, H, W), or (trials, T, H, W)."
        )
    if movie.ndim == 4 and movie.shape[-1] == 3 and movie.shape[0] > max(movie.shape[1:]):
        raise RetinaError(
            f"{movie.name} has shape {movie.shape}, like a colour movie. Make it grey."
        )
    usual, matlab = (Arranged(movie, order) for order in MOVIE_ORDERS[movie.ndim])
    # Time comes after the frame only where it is plainly the longer axis.
    plain = matlab.size("t") > max(matlab.size("h"), matlab.size("w"), usual.size("t"))
    return [matlab, usual] if plain else [usual]


def arrange(
    movie: LazyArray, response: LazyArray, cell_axis: str | None = None, cells: int | None = None
) -> tuple[Arranged, Arranged]:
    """The one reading in which the two agree, to a single bin of time.

    `cells` is given for a test clip, whose responses may have repeats that its movie lacks.
    """
    if cell_axis and cell_axis not in CELL_AXES:
        raise UsageError(unknown("cell axis", cell_axis, CELL_AXES))
    orders = RESPONSE_ORDERS.get(response.ndim, ())
    if response.ndim == 2 and movie.ndim == 4:
        orders += ("nt",)
    fitting = [
        (frames, spikes)
        for frames, spikes in product(
            movie_readings(movie), [Arranged(response, order) for order in orders]
        )
        if abs(frames.size("t") - spikes.size("t")) <= 1
        and (frames.size("n") == spikes.size("n") or (cells and frames.size("n") == 1))
        and cells in (None, spikes.size("c"))
    ]
    fitting = [pair for pair in fitting if pair[0].order == fitting[0][0].order]
    if cell_axis and (len(fitting) > 1 or not cells):
        place = CELL_AXES[cell_axis]
        fitting = [
            pair for pair in fitting if "c" not in pair[1].order or pair[1].order[place] == "c"
        ]
    shapes = f"{movie.name} has shape {movie.shape} and {response.name} has {response.shape}"
    if not fitting:
        expected = f", and {cells} cells as in training" if cells else ""
        raise RetinaError(
            f"{shapes}. "
            f"They need the same length in time, to one bin, and the same trials{expected}."
        )
    if (
        len(
            {tuple(axis for axis in spikes.order if spikes.size(axis) > 1) for _, spikes in fitting}
        )
        > 1
    ):
        raise RetinaError(
            f"{shapes}, so the axis order is ambiguous. Pass --cell-axis first, middle or last."
        )
    return fitting[0]
