"""Telling which axis of a lab's arrays is which, from what the file declares and the lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, listing, unknown
from retina_cli.core.reading.arrays import LazyArray

# n: trials or repeats, t: time, c: cells, h and w: a frame, k: colour channels. MATLAB labs put
# time after the frame.
GREY_ORDERS = ("t", "tw", "wt", "nt", "tn", "thw", "hwt", "ntw", "nthw", "hwtn", "nhwt")
COLOUR_ORDERS = {
    "last": ("tk", "twk", "ntk", "thwk", "hwkt", "nthwk", "hwktn"),
    "first": ("kt", "ktw", "kthw", "tkhw", "nkthw", "ntkhw", "knthw"),
    "none": (),
}
RESPONSE_ORDERS = ("t", "tc", "ct", "nt", "ntc", "nct", "cnt", "ctn", "tcn")
CELL_AXES = {"first": 0, "middle": 1, "last": -1}
AXIS_NAMES = {"n": "trials", "t": "time", "h": "rows", "w": "columns", "k": "colours", "c": "cells"}
# Without --channel-axis, only an axis this short beside a whole frame may be colour.
MOST_USUAL_CHANNELS = 4
# Lengths may differ by a frame, except those so short that they could be near by chance.
FEWEST_FRAMES_FOR_SLACK = 10


@dataclass
class Arranged:
    """An array whose axes are named by the letters of `order`."""

    array: LazyArray
    order: str
    channel: int | None = None
    """The one colour channel to read, if not all."""

    def size(self, axis: str) -> int:
        return self.array.shape[self.order.index(axis)] if axis in self.order else 1

    @property
    def frame_shape(self) -> tuple[int, ...]:
        coloured = self.size("k") > 1 and self.channel is None
        return (self.size("h"), self.size("w"), *[self.size("k")] * coloured)

    @property
    def meaning(self) -> tuple[str, ...]:
        """Two readings that differ only in axes of length one are the same."""
        return tuple(axis for axis in self.order if self.size(axis) > 1)

    def describe(self) -> str:
        return f"{self.array.shape} as ({listing(AXIS_NAMES[axis] for axis in self.order)})"

    def frames(self, trial: int, times: slice) -> np.ndarray:
        """(T, H, W), or (T, H, W, channels)."""
        part = self._read(trial, times, "thwk")
        if self.channel is not None:
            part = part[..., self.channel] if "k" in self.order else part
        return part.reshape(len(part), *self.frame_shape)

    def responses(self, trial: int, times: slice) -> np.ndarray:
        """(T, cells)."""
        part = self._read(trial, times, "tc")
        return part.reshape(len(part), self.size("c"))

    def trials(self) -> list["TrialFrames"]:
        shape = (self.size("t"), *self.frame_shape)
        return [TrialFrames(self, trial, shape) for trial in range(self.size("n"))]

    def _read(self, trial: int, times: slice, wanted: str) -> np.ndarray:
        index = tuple({"n": trial, "t": times}.get(axis, slice(None)) for axis in self.order)
        left = self.order.replace("n", "")
        return self.array[index].transpose([left.index(axis) for axis in wanted if axis in left])


@dataclass
class TrialFrames:
    """One trial of a movie, read as it is sliced."""

    movie: Arranged
    trial: int
    shape: tuple[int, ...]

    def __getitem__(self, times: slice) -> np.ndarray:
        return np.ascontiguousarray(self.movie.frames(self.trial, times))


def movie_readings(
    movie: LazyArray, channel_axis: str | None, channel: int | None, strict: bool = True
) -> list[Arranged]:
    """Every way to read a movie. If `strict`, time follows a frame only where it is the longest."""
    if channel_axis not in (None, *COLOUR_ORDERS):
        raise UsageError(unknown("channel axis", str(channel_axis), COLOUR_ORDERS))
    orders: Sequence[str]
    if movie.order:
        if channel_axis and (channel_axis == "none") == ("k" in movie.order):
            raise UsageError(f"{movie.name} declares its own axes. Leave --channel-axis out.")
        orders = [movie.order]
    elif channel_axis:
        orders = COLOUR_ORDERS[channel_axis] or GREY_ORDERS
    else:
        orders = [*GREY_ORDERS, *COLOUR_ORDERS["last"], *COLOUR_ORDERS["first"]]
    readings = [Arranged(movie, order, channel) for order in orders if len(order) == movie.ndim]
    if not (movie.order or channel_axis):
        readings = [each for each in readings if _is_usual(each)]
    if strict and not movie.order:
        readings = [each for each in readings if _time_is_plain(each)]
    if channel is not None and readings:
        readings = [
            each for each in readings if "k" in each.order and 0 <= channel < each.size("k")
        ]
        if not readings:
            raise UsageError(f"{movie.name} has no colour channel {channel}. They count from 0.")
    if not readings:
        raise RetinaError(
            f"{movie.name} has shape {movie.shape}. A movie is (T,), (T, W) or (T, H, W), perhaps "
            "with trials first. For colour, give --channel-axis."
        )
    return readings


def _is_usual(reading: Arranged) -> bool:
    if "k" not in reading.order:
        return True
    return "h" in reading.order and reading.size("k") <= MOST_USUAL_CHANNELS


def _time_is_plain(reading: Arranged) -> bool:
    before = reading.order[: reading.order.index("t")]
    if not set(before) & set("hw") and reading.order != "tn":
        return True
    return reading.size("t") > max(reading.size(axis) for axis in reading.order.replace("t", ""))


def only_reading(readings: Sequence[Arranged]) -> Arranged:
    """Of the readings of a movie that fit, the first, unless colour makes another as likely."""
    if any(each.size("k") > 1 for each in readings):
        # An axis for a single colour is no rival to one that holds several.
        readings = [each for each in readings if "k" not in each.order or each.size("k") > 1]
    first = readings[0]
    for other in readings[1:]:
        if other.meaning != first.meaning and max(other.size("k"), first.size("k")) > 1:
            raise RetinaError(
                f"{first.array.name} could be read as {first.describe()} or as {other.describe()}. "
                "Pass --channel-axis first, last or none."
            )
    return first


def arrange_clip(clip: LazyArray, movie: Arranged, channel_axis: str | None) -> Arranged:
    """A test clip with the movie's own frames, and if possible in the movie's order."""
    readings = movie_readings(clip, channel_axis, movie.channel, strict=False)
    fitting = [each for each in readings if each.frame_shape == movie.frame_shape]
    is_float = [array.dtype.kind == "f" for array in (clip, movie.array)]
    if not fitting or is_float[0] != is_float[1] or clip.levels != movie.array.levels:
        raise RetinaError(
            f"{clip.name} has shape {clip.shape} of {clip.dtype}, and {movie.array.name} has "
            f"frames of {movie.frame_shape} {movie.array.dtype}. They must match in size, type "
            "and levels."
        )
    alike = [each for each in fitting if each.order.strip("n") == movie.order.strip("n")]
    return (alike or fitting)[0]


def arrange_for_model(movie: LazyArray, frame: tuple[int, ...], channel: int | None) -> Arranged:
    """The first reading whose frames are the model's."""
    in_colour = len(frame) == 3
    for channel_axis in (None, "last", "first") if in_colour or channel is not None else (None,):
        try:
            readings = movie_readings(movie, channel_axis, channel, strict=False)
        except RetinaError:
            continue
        # Colours could pass for trials, or for the frames of very short ones.
        if coloured := [each for each in readings if each.frame_shape[:-1] == frame]:
            raise RetinaError(
                f"{movie.name} looks like {coloured[0].describe()}, and the model takes grey "
                "movies. Take one --channel or, if those are trials, predict each by itself."
            )
        for reading in readings:
            if reading.frame_shape == frame:
                return reading
    advice = "It takes colour." if in_colour else "Of a colour movie, take one --channel."
    raise RetinaError(
        f"{movie.name} has shape {movie.shape}, and the model needs (T, {listing(frame)}), "
        f"or ({listing(frame)}, T). {advice}"
    )


def response_readings(response: LazyArray, cell_axis: str | None) -> list[Arranged]:
    if cell_axis and cell_axis not in CELL_AXES:
        raise UsageError(unknown("cell axis", cell_axis, CELL_AXES))
    possible = [response.order] if response.order else RESPONSE_ORDERS
    orders = [order for order in possible if len(order) == response.ndim]
    if cell_axis:
        orders = [each for each in orders if "c" not in each or each[CELL_AXES[cell_axis]] == "c"]
    return [Arranged(response, order) for order in orders]


def arrange(
    movies: Sequence[Arranged],
    response: LazyArray,
    cell_axis: str | None,
    bins_per_frame: int,
    training: Arranged | None = None,
) -> tuple[Arranged, Arranged]:
    """The one reading in which a movie and its responses agree, to a single frame of time.

    The `training` responses are given for a test clip, whose own may have repeats that its movie
    lacks.
    """
    cells = training.size("c") if training else None

    def fitting(axis: str | None, bins: int) -> list[tuple[Arranged, Arranged]]:
        return [
            (frames, spikes)
            for frames, spikes in product(movies, response_readings(response, axis))
            if abs(frames.size("t") * bins - spikes.size("t"))
            <= bins * (frames.size("t") >= FEWEST_FRAMES_FOR_SLACK)
            and (frames.size("n") == spikes.size("n") or (cells and frames.size("n") == 1))
            and cells in (None, spikes.size("c"))
        ]

    # The clip's number of cells may settle it, even if --cell-axis was meant for another shape.
    pairs = fitting(None, bins_per_frame) if cells else []
    if len({spikes.meaning for _, spikes in pairs}) != 1:
        pairs = fitting(cell_axis, bins_per_frame)
    movie = movies[0].array
    shapes = f"{movie.name} has shape {movie.shape} and {response.name} has {response.shape}"
    if not pairs:
        finer = round(max(response.shape) / max(each.size("t") for each in movies))
        expected = f", and {cells} cells as in training" if cells else ""
        advice = (
            f" Try --bins-per-frame {finer}." if finer > 1 and fitting(cell_axis, finer) else ""
        )
        raise RetinaError(
            f"{shapes}. They need the same length in time, to one frame, and the same "
            f"trials{expected}.{advice}"
        )
    # A short axis that happens to match is no time, where a long one matches too.
    longest = max(frames.size("t") for frames, _ in pairs)
    pairs = [pair for pair in pairs if pair[0].size("t") == longest]
    frames = only_reading([frames for frames, _ in pairs])
    readings = [spikes for each, spikes in pairs if each is frames]
    if training:
        alike = [each for each in readings if each.order.strip("n") == training.order.strip("n")]
        readings = alike or readings
    if len({spikes.meaning for spikes in readings}) > 1:
        raise RetinaError(
            f"{shapes}, so the axis order is ambiguous. Pass --cell-axis first, middle or last."
        )
    return frames, readings[0]
