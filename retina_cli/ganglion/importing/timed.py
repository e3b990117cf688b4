"""Binning responses that have their own clock by the times at which frames came on."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import ArraySource, LazyArray, name_of
from retina_cli.ganglion.data.recordings import Units
from retina_cli.ganglion.data.writing import RecordingSource, Trial
from retina_cli.ganglion.importing.axes import Arranged, arrange_clip, movie_readings, only_reading
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import format_of
from retina_cli.ganglion.importing.movies import open_movie
from retina_cli.ganglion.importing.onsets import PAUSE, Onsets, frame_period, match_onsets
from retina_cli.ganglion.importing.options import MovieSettings
from retina_cli.ganglion.importing.signals import Signal


@dataclass
class Presentation:
    """What was shown, and when."""

    stimulus: ArraySource
    frame_times: ArraySource | None
    test_stimulus: ArraySource | None
    test_frame_times: ArraySource | None
    clock: Clock
    frame_rate: float | None
    partial: bool
    """Whether the user says that the recording covers only a part of it."""

    def __post_init__(self) -> None:
        if (self.test_stimulus is None) != (self.test_frame_times is None):
            raise UsageError("--test-stimulus and --test-frame-times go together.")

    def times(self, source: ArraySource) -> np.ndarray:
        return np.atleast_1d(np.squeeze(format_of(source).read_times(source, self.clock)))


def bin_by_frames(
    shown: Presentation,
    signal: Signal,
    cells: list[str],
    units: Units,
    settings: MovieSettings,
    allow_outside: bool,
) -> tuple[RecordingSource, list[np.ndarray]]:
    """The recording, and the onsets of each trial and test repeat."""
    movie, onsets, name = _timed_movie(shown, signal, settings)
    period, bins = frame_period(onsets.times, name, shown.frame_rate), settings.bins_per_frame
    trials, stretches = [], []
    for trial, times in enumerate(onsets.times):
        pauses = np.flatnonzero(np.diff(times) > PAUSE * period) + 1
        for start, stop in pairwise([0, *pauses.tolist(), len(times)]):
            edges = _edges(times[start:stop], period, bins)
            frames = partial(_frames_from, movie, trial % movie.size("n"), start)
            trials.append(Trial(stop - start, frames, partial(_bins_of, signal, edges)))
            stretches.append(edges[[0, -1]])
    source = settings.source(movie, trials, len(cells), 1 / period, units)
    source.cells, source.notes = cells, source.notes + onsets.notes
    repeats: list[np.ndarray] = []
    if shown.test_stimulus is not None and shown.test_frame_times is not None:
        clip = open_movie(shown.test_stimulus, shown.test_frame_times, "test_stimulus")
        arranged = arrange_clip(clip, movie, settings.channel_axis)
        timed = _timed_clip(arranged, shown.times(shown.test_frame_times), shown, period)
        repeats, source.notes = list(timed.times), source.notes + timed.notes
        stretches += [_edges(times, period, 1)[[0, -1]] for times in repeats]
    in_order = np.array(sorted(stretches, key=lambda stretch: stretch[0]))
    if (overlaps := in_order[1:, 0] < in_order[:-1, 1] - period).any():
        raise RetinaError(
            f"Two trials are both shown at {in_order[1:, 0][overlaps][0]:.6g} s. Trials and test "
            "repeats need one shared clock."
        )
    is_still = partial(_is_still, movie, onsets.times)
    source.notes += signal.check_covers(in_order, allow_outside or shown.partial, is_still)
    if repeats:
        binned = [signal.binned(_edges(times, period, bins)) for times in repeats]
        source.test = [Trial(len(repeats[0]), partial(arranged.frames, 0), binned[0].__getitem__)]
        if len(binned) > 1:
            source.add_repeats(binned)
    return source, [*onsets.times, *repeats]


def _timed_movie(
    shown: Presentation, signal: Signal, settings: MovieSettings
) -> tuple[Arranged, Onsets, str]:
    """The reading of the movie that has as many frames as there are times, or nearest to that."""
    array = open_movie(shown.stimulus, shown.frame_times)
    readings = movie_readings(array, settings.channel_axis, settings.channel)
    name = name_of(shown.frame_times, "frame_times")
    if shown.frame_times is not None:
        times = shown.times(shown.frame_times)
    else:
        times, name = _implied_times(array, readings, shown.frame_rate), array.name
    if times.ndim > 2:
        raise RetinaError(f"{name} has shape {times.shape}. Frame times are (T,) or (trials, T).")
    if times.ndim == 2 and _runs_down_columns(times):
        times = times.T

    def is_shown_again(reading: Arranged) -> bool:
        return reading.size("n") == 1 and times.shape[1:] == (reading.size("t"),)

    def misfit(reading: Arranged) -> int:
        if is_shown_again(reading):
            return 2
        other_trials = times.ndim == 2 and len(times) != reading.size("n")
        return abs(reading.size("n") * reading.size("t") - times.size) + times.size * other_trials

    movie = only_reading([each for each in readings if misfit(each) == min(map(misfit, readings))])
    trials = len(times) if is_shown_again(movie) else movie.size("n")
    if times.ndim == 2 and len(times) != trials:
        times = times.ravel()
    ended_by = -np.inf if shown.partial else signal.end
    return movie, match_onsets(times, trials, movie.size("t"), name, ended_by), name


def _runs_down_columns(times: np.ndarray) -> bool:
    """As in MATLAB's (T, trials): the next frame is nearer in time than the next trial."""
    return bool(np.median(np.abs(np.diff(times, axis=0))) < np.median(np.abs(np.diff(times))))


def _implied_times(movie: LazyArray, readings: list[Arranged], rate: float | None) -> np.ndarray:
    """The file's own, or else even ones from time zero."""
    if movie.frame_times is not None:
        return movie.frame_times
    longest = max(readings, key=lambda each: each.size("t") * (each.size("n") == 1))
    if rate is None or longest.size("n") > 1:
        raise UsageError(
            "Give --frame-times or, for one movie that starts at time 0 of the responses, "
            "--frame-rate."
        )
    return np.arange(longest.size("t")) / rate


def _timed_clip(clip: Arranged, times: np.ndarray, shown: Presentation, period: float) -> Onsets:
    name, length = name_of(shown.test_frame_times, "test_frame_times"), clip.size("t")
    if clip.size("n") > 1 or times.ndim > 2:
        raise RetinaError(f"{name} must time repeats of one clip, as (repeats, T).")
    if times.ndim == 2 and abs(len(times) - length) < abs(times.shape[1] - length):
        times = times.T
    count = len(times) if times.ndim == 2 else max(1, round(times.size / length))
    if times.ndim == 1 and times.size % length and not times.size % (length + 1):
        count = times.size // (length + 1)
    onsets = match_onsets(times, count, length, name)
    frame_period(onsets.times, name, 1 / period)
    return onsets


def _is_still(movie: Arranged, onsets: np.ndarray, start: float, stop: float) -> bool:
    """Judged on a sample of the frames, away from the ends, where cells may still be answering."""
    margin = min(1.0, (stop - start) / 3)
    inside = np.argwhere((onsets >= start + margin) & (onsets <= stop - margin))
    sample = inside[:: max(1, len(inside) // 50)].tolist()
    frames = (movie.frames(trial % movie.size("n"), slice(at, at + 1)) for trial, at in sample)
    return len(sample) > 1 and all(np.array_equal(*pair) for pair in pairwise(frames))


def _edges(onsets: np.ndarray, period: float, bins: int) -> np.ndarray:
    """A frame lasts until the next one comes on, and its bins share that time equally."""
    edges = np.append(onsets, onsets[-1] + period)
    if bins == 1:
        return edges
    return np.interp(np.arange(len(onsets) * bins + 1) / bins, np.arange(len(edges)), edges)


def _frames_from(movie: Arranged, trial: int, start: int, times: slice) -> np.ndarray:
    return movie.frames(trial, slice(start + times.start, start + times.stop))


def _bins_of(signal: Signal, edges: np.ndarray, bins: slice) -> np.ndarray:
    return signal.binned(edges[bins.start : bins.stop + 1])
