"""Spike times and frame times, binned into a recording store."""

import hashlib
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import open_array
from retina_cli.ganglion.data.recordings import Material, Trial, write_recording
from retina_cli.ganglion.importing.axes import Arranged, movie_readings
from retina_cli.ganglion.importing.binned import (
    Source,
    add_repeats,
    check_same_frames,
    fingerprints,
)
from retina_cli.ganglion.importing.spike_files import (
    Clock,
    Spikes,
    phy_sample_rate,
    read_frame_times,
    read_spikes,
)

# A wait of this many frames is a pause, and ends a trial. A shorter one is a dropped frame.
PAUSE = 4.5
PLAUSIBLE_RATES = (0.5, 2000)
FEWEST_FRAMES_COVERED = 0.02


def import_spikes(
    output: Source,
    stimulus: Source,
    spikes: Source,
    frame_times: Source,
    test_stimulus: Source | None = None,
    test_frame_times: Source | None = None,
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
    """Count each cell's spikes in each frame. `clock_offset` seconds are added to spike times."""
    if bool(test_stimulus) != bool(test_frame_times):
        raise UsageError("--test-stimulus and --test-frame-times go together.")
    sample_rate = sample_rate or phy_sample_rate(Path(spikes))
    trains = read_spikes(Path(spikes), Clock("--spike-unit", spike_unit, sample_rate), all_units)
    trains = {name: train + clock_offset for name, train in trains.items()}
    frame_clock = Clock("--frame-unit", frame_unit, sample_rate)
    movie, onsets = _timed_movie(stimulus, frame_times, frame_clock, repeated=False)
    period = _period(onsets, frame_times, frame_rate)
    material = Material([], 1 / period, "counts", cells=list(trains))
    for trial, times in enumerate(onsets):
        pauses = np.flatnonzero(np.diff(times) > PAUSE * period) + 1
        for start, stop in pairwise([0, *pauses.tolist(), len(times)]):
            frames = partial(_shifted, movie, trial, start)
            material.training.append(
                Trial(
                    stop - start, frames, partial(_count, trains, _edges(times[start:stop], period))
                )
            )
    shown = list(onsets)
    if test_stimulus and test_frame_times:
        clip, repeats = _timed_movie(test_stimulus, test_frame_times, frame_clock, repeated=True)
        check_same_frames(movie, clip)
        _period(repeats, test_frame_times, 1 / period)
        counts = [_count(trains, _edges(times, period), slice(0, len(times))) for times in repeats]
        material.test = [Trial(repeats.shape[1], partial(clip.read, 0), counts[0].__getitem__)]
        if len(counts) > 1:
            add_repeats(material, counts)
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
    settings = fingerprints(stimulus=stimulus, test_stimulus=test_stimulus)
    return write_recording(
        output, settings | {"times": content.hexdigest()[:16]}, lambda: material, force
    )


def _timed_movie(
    stimulus: Source, source: Source, clock: Clock, repeated: bool
) -> tuple[Arranged, np.ndarray]:
    """The movie, and its onsets as (trials or repeats, T). A closing time after each is dropped."""
    times, movie = np.squeeze(read_frame_times(Path(source), clock)), open_array(stimulus)
    for reading in movie_readings(movie):
        for length in (reading.size("t"), reading.size("t") + 1):
            rows, rest = divmod(times.size, length)
            fits = reading.size("n") == (1 if repeated else rows)
            if fits and not rest and times.shape in ((times.size,), (rows, length)):
                return reading, times.reshape(rows, length)[:, : reading.size("t")]
    raise RetinaError(
        f"{source} holds {times.size:,} times, and {movie.name} has shape {movie.shape}. "
        "Give one time for each frame shown."
    )


def _period(onsets: np.ndarray, source: Source, frame_rate: float | None) -> float:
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
