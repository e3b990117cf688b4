"""Responses on their own clock, spikes or traces, and whether they cover the movie."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.importing.axes import Arranged
from retina_cli.ganglion.importing.trains import SLACK, SpikeTrains

# Spikes that span less than this share of the movie are in a larger unit than was said.
FEWEST_FRAMES_COVERED = 0.02
# Silence at an end of the movie is no chance if it lasts this long, is this many times the longest
# within it, and would otherwise hold this many spikes.
SHORTEST_SILENCE, TIMES_THE_LONGEST, FEWEST_MISSING = 0.5, 3, 25
# The same within it needs more proof: this many seconds, of this many cells, and only so often.
SHORTEST_DROPOUT, FEWEST_CELLS, MOST_DROPOUTS = 5.0, 3, 3
# A gap of this many samples in a trace is a break, and is not bridged.
BREAK = 3.5

# Whether the movie stands still between two times, which explains a silence.
IsStill = Callable[[float, float], bool]


class Signal(Protocol):
    @property
    def end(self) -> float | None:
        """When the recording stopped, if that is known."""

    def binned(self, edges: np.ndarray) -> np.ndarray:
        """(bins, cells), with NaN where a response is not known."""

    def check_covers(self, shown: np.ndarray, allow_outside: bool, is_still: IsStill) -> list[str]:
        """Refuse clocks that disagree, or else say how much is used.

        `shown` holds the start and the end of each trial, in order.
        """


@dataclass
class SpikeSignal:
    trains: SpikeTrains
    unrecorded: list[tuple[float, float]] = field(default_factory=list)
    end = None

    def binned(self, edges: np.ndarray) -> np.ndarray:
        counts = self.trains.count(edges)
        for start, stop in self.unrecorded:
            counts[(edges[:-1] > start) & (edges[1:] <= stop)] = np.nan
        return counts

    def check_covers(self, shown: np.ndarray, allow_outside: bool, is_still: IsStill) -> list[str]:
        if not (trains := [train for train in self.trains.times.values() if len(train)]):
            raise RetinaError("There are no spikes to import.")
        total = sum(map(len, trains))
        earliest, latest = min(train[0] for train in trains), max(train[-1] for train in trains)
        first, last = shown[0, 0], shown[-1, 1]
        used = sum(int(np.diff(np.searchsorted(train, shown)).sum()) for train in trains)
        inside = sum(int(np.ptp(np.searchsorted(train, [first, last]))) for train in trains) / total
        spans = (
            f"Spikes run from {earliest:.6g} to {latest:.6g} s and frames from {first:.6g} to "
            f"{last:.6g} s"
        )
        stretch = (latest - earliest) / (last - first)
        if not used or (not allow_outside and (inside < 0.5 or stretch <= FEWEST_FRAMES_COVERED)):
            cause = _likely_cause(stretch, first - earliest)
            raise RetinaError(f"{spans}; {1 - inside:.0%} fall outside. {cause}.")
        notes = [f"Used {used:,} of {total:,} spikes ({used / total:.1%})."]
        late, early = self._silent_ends(trains, first, last, earliest, latest)
        late, early = late and not is_still(first, earliest), early and not is_still(latest, last)
        if late or early:
            where = f"first {earliest - first:.3g}" if late else f"last {last - latest:.3g}"
            if not allow_outside:
                raise RetinaError(
                    f"{spans}, so no cell fires in the movie's {where} s. If the clocks differ, "
                    f"add about {first - earliest if late else last - latest:.4g} to "
                    "--clock-offset, or check the units and --sample-rate. If the recording is "
                    "the shorter, pass --partial."
                )
            self.unrecorded += [(-np.inf, earliest)] * late + [(latest, np.inf)] * early
            notes.append(f"The movie's {where} s have no spikes, and count as not recorded.")
        for start, stop in _dropouts(trains, shown):
            if is_still(start, stop):
                continue
            self.unrecorded.append((start, stop))
            notes.append(
                f"No cell fires from {start:.6g} to {stop:.6g} s, which counts as not recorded."
            )
        return notes

    def _silent_ends(
        self, trains: list[np.ndarray], first: float, last: float, earliest: float, latest: float
    ) -> tuple[bool, bool]:
        """Whether all cells start too late, and whether they stop too early."""
        if len(observed := self.trains.observed) == len(self.trains.times):
            ends = np.concatenate([np.ravel(intervals) for intervals in observed.values()])
            first, last = max(first, ends.min(initial=last)), min(last, ends.max(initial=first))
        edges = np.linspace(max(first, earliest), min(last, latest), 2001)
        counts = sum(np.diff(np.searchsorted(train, edges)) for train in trains)
        if (width := edges[1] - edges[0]) <= 0:
            return False, False
        longest = np.diff(np.flatnonzero(counts)).max(initial=1) * width
        by_rate = FEWEST_MISSING * width / max(float(np.mean(counts)), 1e-9)
        suspect = max(SHORTEST_SILENCE, TIMES_THE_LONGEST * longest, by_rate)
        return bool(earliest - first > suspect), bool(last - latest > suspect)


def _dropouts(trains: list[np.ndarray], shown: np.ndarray) -> list[tuple[float, float]]:
    """The few silences of all cells that are far longer than any other while the movie ran."""
    if len(trains) < FEWEST_CELLS:
        return []
    edges = np.linspace(shown[0, 0], shown[-1, 1], 4001)
    counts = np.diff(sum((np.searchsorted(train, edges) for train in trains), np.zeros(4001)))
    width, places = (
        edges[1] - edges[0],
        np.searchsorted(np.sort(shown.ravel()), edges[:-1], "right"),
    )
    alive = np.flatnonzero((counts > 0) | (places % 2 == 0))  # A pause is no silence.
    lengths = (np.diff(alive) - 1) * width
    usual = np.sort(np.append(np.full(MOST_DROPOUTS + 1, width), lengths))[-MOST_DROPOUTS - 1]
    by_rate = 4 * FEWEST_MISSING * width / counts.mean()
    found = np.flatnonzero(lengths > max(SHORTEST_DROPOUT, TIMES_THE_LONGEST * usual, by_rate))
    return [(edges[alive[at] + 1] - SLACK, edges[alive[at + 1]] + SLACK) for at in found]


def _likely_cause(stretch: float, offset: float) -> str:
    """From how many times as long as the movie the spikes last."""
    if stretch > 5000:
        return "They look like samples or microseconds: check --spike-unit and --sample-rate"
    if stretch > 200:
        return "They look like milliseconds: check --spike-unit"
    if stretch <= FEWEST_FRAMES_COVERED:
        return "They are bunched up, as if their unit were larger: check --spike-unit"
    if stretch < 2:
        return (
            f"The clocks seem to differ: try --clock-offset {offset:.6g}, or your measured offset"
        )
    return "If the spikes also cover other stimuli, pass --allow-outside"


@dataclass
class TraceSignal:
    """Samples (time, cells), joined by straight lines. A bin gets their mean over its width."""

    samples: Arranged
    times: np.ndarray

    def __post_init__(self) -> None:
        if len(gaps := np.diff(self.times)) == 0 or (gaps <= 0).any():
            raise RetinaError("The response times must rise from each sample to the next.")
        self._step = float(np.median(gaps))

    @property
    def end(self) -> float:
        return float(self.times[-1])

    def binned(self, edges: np.ndarray) -> np.ndarray:
        start = max(0, int(np.searchsorted(self.times, edges[0], "right")) - 1)
        stop = min(len(self.times), int(np.searchsorted(self.times, edges[-1])) + 1)
        values = self.samples.responses(0, slice(start, stop)).astype(np.float64)
        if stop - start < 2:
            return np.full((len(edges) - 1, values.shape[1]), np.nan, np.float32)
        times = self.times[start:stop]
        widths = np.diff(times)[:, None]
        known = ~np.isnan(values[1:] + values[:-1]) & (widths < BREAK * self._step)
        left, slope = np.where(known, values[:-1], 0), np.where(known, np.diff(values, axis=0), 0)
        # Each edge lies some share of the way along a segment between two samples.
        segment = (np.searchsorted(times, edges, "right") - 1).clip(0, len(widths) - 1)
        share = ((edges - times[segment])[:, None] / widths[segment]).clip(0, 1)

        def integral(height: np.ndarray, rise: np.ndarray) -> np.ndarray:
            whole = widths * (height + rise / 2)
            begun = widths[segment] * share * (height[segment] + rise[segment] * share / 2)
            return np.diff((np.cumsum(whole, axis=0) - whole)[segment] + begun, axis=0)

        covered = integral(known.astype(float), np.zeros_like(slope))
        enough = covered >= 0.5 * np.diff(edges)[:, None]
        return np.where(enough, integral(left, slope) / np.where(enough, covered, 1), np.nan)

    def check_covers(self, shown: np.ndarray, allow_outside: bool, is_still: IsStill) -> list[str]:
        covered = np.diff(shown.clip(self.times[0], self.times[-1])).sum() / np.diff(shown).sum()
        used = np.diff(np.searchsorted(self.times, shown)).sum()
        if used < 2 or (not allow_outside and (covered < 0.9 or used < 0.05 * len(self.times))):
            raise RetinaError(
                f"The trace runs from {self.times[0]:.6g} to {self.times[-1]:.6g} s and the frames "
                f"from {shown[0, 0]:.6g} to {shown[-1, 1]:.6g} s. Check --response-unit and "
                "--clock-offset or, if only a part of each was meant to overlap, pass --partial."
            )
        return [
            f"The trace, sampled at {1 / self._step:.4g} Hz, covers {covered:.1%} of the movie, "
            f"with {used / len(self.times):.1%} of its samples."
        ]
