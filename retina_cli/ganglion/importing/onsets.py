"""Matching triggers to frames: repairing what has one reading, and refusing the rest."""

from dataclasses import dataclass, field

import numpy as np

from retina_cli.core.errors import RetinaError, listing

# A wait of this many frames is a pause, and ends a trial. A shorter one is a held or missed frame.
PAUSE = 4.5
# A trigger is spurious if the two beside it are less than the first many frames apart, or if it
# comes within the second of the one before.
ONE_FRAME, TOO_SOON = 1.3, 0.2
# Past this share of irregular gaps, the frames are uneven by design, and none is repaired.
RARE = 0.05
PLAUSIBLE_RATES = (0.5, 2000)


@dataclass
class Onsets:
    times: np.ndarray
    """(trials or repeats, T), in seconds."""
    notes: list[str] = field(default_factory=list)


def usual_gap(onsets: np.ndarray) -> float:
    """The mean time from one frame to the next, with pauses and dropped frames left out."""
    gaps = np.diff(onsets)
    return float(gaps[gaps <= 1.5 * np.median(gaps)].mean())


def frame_period(onsets: np.ndarray, source: str, frame_rate: float | None) -> float:
    period = usual_gap(onsets)
    low, high = (0.95 * frame_rate, 1.05 * frame_rate) if frame_rate else PLAUSIBLE_RATES
    if not low <= 1 / period <= high:
        expected = f", not {frame_rate:.4g}" if frame_rate else ""
        raise RetinaError(
            f"{source} gives {1 / period:.4g} frames a second{expected}. Check --frame-unit."
        )
    return period


def match_onsets(
    times: np.ndarray, trials: int, frames: int, source: str, ended_by: float | None = None
) -> Onsets:
    """One onset for each of `frames` frames in each trial.

    Fewer are accepted only for a recording that was over by the last one. `ended_by` is its end, or
    minus infinity if the user says that it was cut short.
    """
    rows = times if times.ndim == 2 else times[None]
    gaps = np.diff(rows)
    if not gaps.size or not np.median(gaps) > 0:
        raise RetinaError(f"The frame times in {source} must rise from each frame to the next.")
    if (gaps < 0).any():
        frame = int(np.argwhere(gaps < 0)[0, 1]) + 1
        raise RetinaError(f"The times in {source} go back at frame {frame:,}. They must rise.")
    each, period = trials // len(rows), float(np.median(gaps))
    matched = [_match_row(row, each, frames, period, source, ended_by) for row in rows]
    if len({row.times.shape for row in matched}) > 1:
        raise RetinaError(f"The rows of {source} hold different numbers of frames.")
    notes = dict.fromkeys(note for row in matched for note in row.notes)
    return Onsets(np.concatenate([row.times for row in matched]), list(notes))


def _match_row(
    given: np.ndarray, trials: int, frames: int, period: float, source: str, ended_by: float | None
) -> Onsets:
    needed, notes = trials * frames, []
    spurious = _spurious(given, period)
    times = np.delete(given, spurious)
    if len(spurious):
        notes.append(f"Dropped a spurious trigger at {_seconds(given[spurious])}.")
    steps = np.diff(times) / period
    long = np.flatnonzero((steps > 1.5) & (steps < PAUSE))
    missed = np.round(steps[long]).astype(int) - 1
    if len(times) < needed == len(times) + missed.sum():
        places = np.repeat(long, missed)
        fill = [
            np.linspace(times[at], times[at + 1], count + 2)[1:-1]
            for at, count in zip(long, missed, strict=True)
        ]
        times = np.insert(times, places + 1, added := np.concatenate(fill))
        notes.append(f"Filled in a missed trigger at {_seconds(added)}.")
    elif len(long) and len(times) == needed and len(long) < RARE * needed:
        notes.append(f"A frame was held for longer at {_seconds(times[long])}.")
    if len(times) == needed:
        return Onsets(times.reshape(trials, frames), notes)
    if len(times) == needed + trials and not _is_extra_inside(times.reshape(trials, -1), period):
        rows = times.reshape(trials, frames + 1)
        odd = np.abs(np.diff(rows) / period - 1) > 0.25
        if odd[:, 0].all() and not odd[:, -1].all():
            return Onsets(rows[:, 1:], [*notes, "Took the first time for the start, not a frame."])
        return Onsets(rows[:, :-1], [*notes, "Took the last time for the end of the last frame."])
    cut_short = ended_by is not None and ended_by <= times[-1] + 2 * period
    if cut_short and trials == 1 and len(times) < needed and not len(long):
        notes.append(f"The recording ended after {len(times):,} of the {needed:,} frames.")
        return Onsets(times[None], notes)
    cause = _likely_cause(given, needed, period)
    raise RetinaError(f"{source} holds {len(given):,} times for {needed:,} frames. {cause}")


def _spurious(times: np.ndarray, period: float) -> np.ndarray:
    """The places of triggers that split a frame in two."""
    short = np.flatnonzero(np.diff(times) < (ONE_FRAME / 2) * period)
    if len(short) > max(3, RARE * len(times)):
        return np.flatnonzero(np.diff(times) == 0) + 1
    kept = np.ones(len(times), bool)
    for second in short + 1:
        first = int(np.flatnonzero(kept[:second])[-1])
        earlier = np.flatnonzero(kept[:first])[-1:]
        # What is left between the neighbours, if the second or the first is taken out.
        without_second = (times[second + 1 : second + 2] - times[first]).sum() / period or np.inf
        without_first = (times[second] - times[earlier]).sum() / period or np.inf
        too_soon = times[second] - times[first] < TOO_SOON * period
        if (
            abs(without_first - 1) < abs(without_second - 1)
            and 1 / ONE_FRAME < without_first < ONE_FRAME
        ):
            kept[first] = False
        elif too_soon or without_second < ONE_FRAME:
            kept[second] = False
    return np.flatnonzero(~kept)


def _is_extra_inside(rows: np.ndarray, period: float) -> bool:
    """Whether some trigger lies alone in a pause, and so may be the one too many."""
    pauses = np.diff(rows) > PAUSE * period
    return bool((pauses[:, 1:] & pauses[:, :-1]).any())


def _likely_cause(times: np.ndarray, needed: int, period: float) -> str:
    gaps = np.diff(times)
    odd = np.flatnonzero(np.abs(gaps / period - 1) > 0.35)
    if 0 < len(odd) <= max(3, RARE * len(times)):
        frame = int(odd[0])
        return (
            f"After frame {frame:,}, at {times[frame]:.6g} s, comes a gap of {gaps[frame]:.3g} s "
            f"where {period:.3g} s is usual. Give one time for each frame shown."
        )
    if len(times) > needed and not len(times) % needed:
        return "If the movie was shown several times, give the times as (trials, T)."
    if len(times) < needed:
        return "Give one time for each frame or, if the recording ended early, pass --partial."
    return "Give one time for each frame shown."


def _seconds(times: np.ndarray) -> str:
    return listing((f"{time:.6g} s" for time in times), 3)
