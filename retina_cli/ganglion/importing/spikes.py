"""Spike times and frame times, binned into a recording store."""

import hashlib
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, system_failures
from retina_cli.core.reading.arrays import ArraySource, files_among, name_of, open_array
from retina_cli.core.settings import Settings
from retina_cli.ganglion.data.writing import RecordingSource, Trial, write_recording
from retina_cli.ganglion.importing.axes import Arranged, movie_readings
from retina_cli.ganglion.importing.binned import check_same_frames
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import format_of, read_spikes
from retina_cli.ganglion.importing.formats.phy import phy_sample_rate
from retina_cli.ganglion.importing.sources import describe_sources

Spikes = dict[str, np.ndarray]

# A wait of this many frames is a pause, and ends a trial. A shorter one is a dropped frame.
PAUSE = 4.5
PLAUSIBLE_RATES = (0.5, 2000)
FEWEST_FRAMES_COVERED = 0.02


class SpikeSettings(Settings):
    stimulus: str
    test_stimulus: str | None = None
    times: str
    """A digest of the cells' names, their spike times and the frame times, all in seconds."""


@system_failures()
def import_spikes(
    output: Path | str,
    stimulus: ArraySource,
    spikes: ArraySource,
    frame_times: ArraySource,
    test_stimulus: ArraySource | None = None,
    test_frame_times: ArraySource | None = None,
    *,
    spike_unit: str | None = None,
    frame_unit: str | None = None,
    sample_rate: float | None = None,
    clock_offset: float = 0.0,
    frame_rate: float | None = None,
    all_units: bool = False,
    allow_outside: bool = False,
    force: bool = False,
) -> Path:
    """Make a recording by counting each cell's spikes in each frame of a movie.

    Each source is an array, a file, or "FILE:KEY" for one array of a file that holds several.

    Arguments:
        output: The store to write.
        stimulus: The movie, (T, H, W) or (trials, T, H, W).
        spikes: Rows of cell and time, a CSV or NWB file, or a Phy folder.
        frame_times: When each frame came on.
        test_stimulus: A clip to score on. Without one, a tenth of the movie is held out.
        test_frame_times: When its frames came on, as (repeats, T).
        spike_unit, frame_unit: "s", "ms", "us" or "samples", unless the source says.
        sample_rate: In Hz, for times in samples.
        clock_offset: Seconds to add to the spike times.
        frame_rate: What the frame times should come to, as a check on their unit.
        all_units: Keep the units of a Phy folder that are not labelled good.
        allow_outside: Accept that most spikes fall outside the movie.
        force: Replace a store that was made from other sources.

    Example:
        >>> from retina_cli import Recording
        >>> spikes = np.array([[7, 0.01], [7, 0.02], [7, 0.25], [7, 0.95]])
        >>> path = import_spikes(
        ...     "sorted.zarr", np.zeros((10, 4, 4)), spikes, np.arange(10) / 10,
        ...     spike_unit="s", frame_unit="s",
        ... )
        >>> Recording(path).responses[:4, 0]
        array([2., 0., 1., 0.], dtype=float32)
    """
    if not np.isfinite([clock_offset, sample_rate or 0, frame_rate or 0]).all():
        raise UsageError("--clock-offset, --sample-rate and --frame-rate must be finite.")
    if (test_stimulus is None) != (test_frame_times is None):
        raise UsageError("--test-stimulus and --test-frame-times go together.")
    sample_rate = sample_rate or phy_sample_rate(spikes)
    found = read_spikes(spikes, Clock("--spike-unit", spike_unit, sample_rate), all_units)
    trains = {name: train + clock_offset for name, train in found.times.items()}
    frame_clock = Clock("--frame-unit", frame_unit, sample_rate)
    movie, onsets = _timed_movie(stimulus, frame_times, frame_clock, repeated=False)
    period = _period(onsets, name_of(frame_times, "frame_times"), frame_rate)
    recording = RecordingSource([], 1 / period, "counts", cells=list(trains))
    for trial, times in enumerate(onsets):
        pauses = np.flatnonzero(np.diff(times) > PAUSE * period) + 1
        for start, stop in pairwise([0, *pauses.tolist(), len(times)]):
            frames = partial(_shifted, movie, trial, start)
            recording.training.append(
                Trial(
                    stop - start, frames, partial(_count, trains, _edges(times[start:stop], period))
                )
            )
    shown = list(onsets)
    if test_stimulus is not None and test_frame_times is not None:
        clip, repeats = _timed_movie(test_stimulus, test_frame_times, frame_clock, repeated=True)
        check_same_frames(movie, clip)
        _period(repeats, name_of(test_frame_times, "test_frame_times"), 1 / period)
        counts = [_count(trains, _edges(times, period), slice(0, len(times))) for times in repeats]
        recording.test = [Trial(repeats.shape[1], partial(clip.read, 0), counts[0].__getitem__)]
        if len(counts) > 1:
            recording.add_repeats(counts)
        shown += list(repeats)
    everything = np.sort(np.concatenate(shown))
    if (np.diff(everything) < period / 100).any():
        raise RetinaError(
            "Two frames have the same time. Trials and test repeats need one shared clock."
        )
    if not allow_outside:
        _check_clocks(trains, everything, period)
    content = hashlib.sha256(
        b"".join(
            [repr(list(trains)).encode(), *(part.tobytes() for part in (*trains.values(), *shown))]
        )
    )
    movies = describe_sources(stimulus=stimulus, test_stimulus=test_stimulus)
    settings = SpikeSettings(times=content.hexdigest()[:16], **movies)
    inputs = files_among(stimulus, spikes, frame_times, test_stimulus, test_frame_times)
    return write_recording(output, settings, lambda: recording, force, inputs)


def _timed_movie(
    stimulus: ArraySource, source: ArraySource, clock: Clock, repeated: bool
) -> tuple[Arranged, np.ndarray]:
    """The movie, and its onsets as (trials or repeats, T). A closing time after each is dropped."""
    times, movie = (
        np.squeeze(format_of(source).read_times(source, clock)),
        open_array(stimulus, "stimulus"),
    )
    for reading in movie_readings(movie):
        for length in (reading.size("t"), reading.size("t") + 1):
            rows, rest = divmod(times.size, length)
            fits = reading.size("n") == (1 if repeated else rows)
            if fits and not rest and times.shape in ((times.size,), (rows, length)):
                return reading, times.reshape(rows, length)[:, : reading.size("t")]
    raise RetinaError(
        f"{name_of(source, 'frame_times')} holds {times.size:,} times, and {movie.name} has "
        f"shape {movie.shape}. Give one time for each frame shown."
    )


def _period(onsets: np.ndarray, source: str, frame_rate: float | None) -> float:
    gaps = np.diff(onsets)
    if not gaps.size or (gaps <= 0).any():
        raise RetinaError(f"The frame times in {source} must rise from each frame to the next.")
    period = float(gaps[gaps < 1.5 * np.median(gaps)].mean())
    low, high = (0.95 * frame_rate, 1.05 * frame_rate) if frame_rate else PLAUSIBLE_RATES
    if not low <= 1 / period <= high:
        expected = f", not {frame_rate:.4g}" if frame_rate else ""
        raise RetinaError(
            f"{source} gives {1 / period:.4g} frames a second{expected}. Check --frame-unit."
        )
    return period


def _edges(onsets: np.ndarray, period: float) -> np.ndarray:
    return np.append(onsets, onsets[-1] + period)


def _shifted(movie: Arranged, trial: int, start: int, times: slice) -> np.ndarray:
    return movie.read(trial, slice(start + times.start, start + times.stop))


def _count(trains: Spikes, edges: np.ndarray, frames: slice) -> np.ndarray:
    """A frame owns the spikes from its onset up to, but not at, the next one."""
    edges = edges[frames.start : frames.stop + 1]
    return np.stack([np.diff(np.searchsorted(train, edges)) for train in trains.values()], axis=1)


def _check_clocks(trains: Spikes, onsets: np.ndarray, period: float) -> None:
    times = np.concatenate([np.empty(0), *trains.values()])
    if not len(times):
        raise RetinaError("There are no spikes to import.")
    first, last = onsets[0], onsets[-1] + period
    inside = ((times >= first) & (times < last)).mean()
    stretch = np.ptp(times) / (last - first)
    if inside >= 0.5 and stretch > FEWEST_FRAMES_COVERED:
        return
    if stretch > 5000:
        cause = "They look like samples or microseconds: check --spike-unit and --sample-rate"
    elif stretch > 200:
        cause = "They look like milliseconds: check --spike-unit"
    elif stretch <= FEWEST_FRAMES_COVERED:
        cause = "They are bunched up, as if their unit were larger: check --spike-unit"
    elif stretch < 2:
        cause = (
            f"The clocks seem to differ: try --clock-offset {first - times.min():.6g}, or "
            "your measured offset"
        )
    else:
        cause = "If the spikes also cover other stimuli, pass --allow-outside"
    raise RetinaError(
        f"Spikes run from {times.min():.6g} to {times.max():.6g} s and frames from {first:.6g} to "
        f"{last:.6g} s; {1 - inside:.0%} fall outside. {cause}."
    )
