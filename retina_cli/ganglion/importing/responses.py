"""Responses that a lab has binned itself: their units, their gaps and their padding."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource, LazyArray, blocks, open_array
from retina_cli.ganglion.data.recordings import Units
from retina_cli.ganglion.data.writing import Trial
from retina_cli.ganglion.importing.axes import Arranged
from retina_cli.ganglion.importing.formats import is_nwb

# An empty trial or repeat is padding if every other has this many spikes, since chance then gives
# an empty one less than once in 20,000 times. One cell's count varies more than the sum of all.
FEWEST_SPIKES, FEWEST_OF_ONE_CELL = 10, 20
# No population of cells keeps up this rate.
HIGHEST_MEAN_HZ = 1000
# A test clip may well drive the cells harder than the movie does, but seldom this many times.
HARDEST_DRIVE = 3


def open_responses(source: ArraySource, name: str) -> LazyArray:
    """An array in which NaN may stand for what is not known."""
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(np.float64), np.nan)
    if isinstance(source, str | Path) and is_nwb(source):
        from retina_cli.ganglion.importing.formats.nwb import open_series

        array = open_series(source)
    else:
        array = open_array(source, name)
    array.missing_allowed = True
    return array


@dataclass
class Binned:
    """An array of responses, and what one pass over it has found."""

    array: Arranged
    totals: np.ndarray
    """(trials, cells): the sum of the known magnitudes."""
    known_until: list[int]
    """For each trial, the bin after its last known response."""
    known: int
    lowest: float
    whole: bool
    whole_counts_in_hz: bool
    """Whether each value is a whole number of spikes times the rate of the bins."""
    has_zero: bool = False

    @classmethod
    def read(cls, array: Arranged, bin_rate: float) -> "Binned":
        """Reads every response, so that a bad value is met before the movie is copied."""
        found = cls(array, np.zeros((array.size("n"), array.size("c"))), [], 0, 0, True, True)
        for trial, total in enumerate(found.totals):
            until = 0
            for bins in blocks(array.size("t"), array.size("c")):
                values = array.responses(trial, bins)
                known = ~np.isnan(values)
                if len(rows := np.flatnonzero(known.any(axis=1))):
                    until = bins.start + int(rows[-1]) + 1
                total += np.abs(values, dtype=np.float32).sum(axis=0, dtype=np.float64, where=known)
                some = values[known & (values != 0)].astype(np.float64)
                found.has_zero |= bool((values == 0).any())
                found.known += int(known.sum())
                found.lowest = some.min(initial=found.lowest)
                found.whole &= bool((some == some.round()).all())
                counts = some / bin_rate
                found.whole_counts_in_hz &= np.allclose(counts, counts.round(), rtol=1e-3, atol=0)
            found.known_until.append(until)
        if not found.known:
            raise RetinaError(f"{array.array.name} holds only NaN.")
        found.whole_counts_in_hz &= bool(found.totals.any()) and bin_rate > 1.5
        return found

    @property
    def mean(self) -> float:
        return float(self.totals.sum()) / self.known

    def usual_units(self, bin_rate: float) -> Units:
        units: Units = "counts" if self.whole and not self.whole_counts_in_hz else "rates"
        hz = self.mean * bin_rate
        if units == "counts" and not self.has_zero and hz > HIGHEST_MEAN_HZ:
            raise RetinaError(
                f"As spike counts, {self.array.array.name} would mean a steady {hz:,.0f} Hz. "
                "For fluorescence or another trace pass --units trace, or else rates or counts."
            )
        return units

    def check_sign(self, units: Units) -> None:
        if self.lowest < 0 and units != "trace":
            raise RetinaError(
                f"{self.array.array.name} has negative values, which no spike count or rate has. "
                "For calcium or another trace, pass --units trace."
            )

    def padding(self, units: Units, bin_rate: float, of_repeats: bool) -> np.ndarray:
        """(trials, cells): where zeros only fill the array.

        Other trials show other stimuli, which may silence a cell, so there only empty trials at the
        very end count. Repeats show the same, so any empty one counts, and one cell's last ones.
        """
        spikes = self.totals * {"counts": 1, "rates": 1 / bin_rate, "trace": 1e30}[units]
        together = _stands_empty(spikes.sum(axis=1, keepdims=True), FEWEST_SPIKES)
        if not of_repeats:
            return np.broadcast_to(_at_the_end(together), spikes.shape)
        return together | _at_the_end(_stands_empty(spikes, FEWEST_OF_ONE_CELL))

    def values(
        self, padding: np.ndarray, factor: float, shift: int, trial: int, bins: slice
    ) -> np.ndarray:
        """Those of one trial times `factor`, `shift` bins later, and NaN where there are none."""
        out = np.full((bins.stop - bins.start, self.array.size("c")), np.nan, np.float32)
        start, stop = max(bins.start - shift, 0), min(bins.stop - shift, self.array.size("t"))
        if start < stop:
            part = self.array.responses(trial, slice(start, stop))
            out[start + shift - bins.start : stop + shift - bins.start] = part * factor
        out[:, padding[trial]] = np.nan
        return out

    def trials(
        self, movie: Arranged, padding: np.ndarray, bins_per_frame: int, factor: float, shift: int
    ) -> list[Trial]:
        """Each trial of the movie. Frames that are themselves padding, after the last known
        response, are never read."""
        longest, trials = min(movie.size("t"), self.array.size("t") // bins_per_frame), []
        for trial, until in enumerate(self.known_until):
            length = longest
            if not _can_read(movie, trial, length - 1):
                length = min(longest, -(-until // bins_per_frame))
            if length and until and not padding[trial].all():
                responses = partial(self.values, padding, factor, shift, trial)
                trials.append(Trial(length, partial(movie.frames, trial), responses))
        return trials


def check_no_clock_column(responses: Arranged) -> None:
    """Times or row numbers saved beside the responses would pass for one more cell."""
    steps = np.diff(responses.responses(0, slice(0, 200)).astype(np.float64), axis=0)
    clocks = np.flatnonzero((steps > 0).all(axis=0))
    if len(steps) >= 30 and len(clocks) == 1 < responses.size("c"):
        raise RetinaError(
            f"Cell {clocks[0]} of {responses.array.name} rises at every step, like a column of "
            "times. Remove it."
        )


def _can_read(movie: Arranged, trial: int, frame: int) -> bool:
    try:
        movie.frames(trial, slice(frame, frame + 1))
    except RetinaError:
        return False
    return True


def _stands_empty(spikes: np.ndarray, fewest: int) -> np.ndarray:
    least = np.where(spikes > 0, spikes, np.inf).min(axis=0)
    return (spikes == 0) & (least >= fewest) & np.isfinite(least)


def _at_the_end(empty: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(empty[::-1], axis=0)[::-1]


def factor_for_test(
    training: Binned, test: Binned, units: Units, test_units: Units | None, bin_rate: float
) -> float:
    """What turns the test responses into the training's units."""
    if "trace" in (units, test_units):
        if test_units not in (None, units):
            raise RetinaError("A trace and spikes cannot be converted into each other.")
        return 1.0
    other = 1 / bin_rate if units == "counts" else bin_rate
    if test_units:
        return 1.0 if test_units == units else other
    if not (training.mean and test.mean):
        return 1.0
    ratio = test.mean / training.mean if units == "counts" else training.mean / test.mean
    if ratio < max(HARDEST_DRIVE, bin_rate / 3) and not (
        units == "counts" and test.whole_counts_in_hz
    ):
        return 1.0
    if test.whole_counts_in_hz if units == "counts" else test.whole:
        return other
    raise RetinaError(
        f"The test responses average {test.mean:.3g} and the others {training.mean:.3g}, as if "
        "only one were in Hz, or as if repeats were summed. Give each repeat or their mean, and "
        "say what they are, with --test-units counts or rates."
    )


def check_not_summed(training: Binned, test: Binned, factor: float) -> None:
    """For a test clip with one response. A sum over repeats would spoil every score but r."""
    if training.mean and (ratio := factor * test.mean / training.mean) >= HARDEST_DRIVE:
        raise RetinaError(
            f"The test responses are {ratio:.3g} times as large as the others, as if repeats were "
            "summed. Give each repeat, as (repeats, T, cells), or their mean. If they are right as "
            "they are, say what they are, with --test-units counts or rates."
        )
