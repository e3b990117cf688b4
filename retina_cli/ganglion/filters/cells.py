"""Linear-nonlinear fits to a recording's cells, with the history and reach that they need."""

from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import spans
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import MAX_HISTORY
from retina_cli.ganglion.filters.excerpts import Excerpt, persistence
from retina_cli.ganglion.filters.filter import Filter
from retina_cli.ganglion.filters.fitting import VALUES_A_GROUP, fit_filters
from retina_cli.ganglion.filters.links import Link, standardised
from retina_cli.ganglion.filters.regression import convolved
from retina_cli.ganglion.filters.significance import LEVEL, shift_test

# The first look back in time, and the fewest bins that it spans.
SPIKE_SECONDS, TRACE_SECONDS, FEWEST_LAGS = 1.0, 2.0, 8
# A history takes no more than this share of a typical trial. To last this long, which a cell's
# answer needs, it may take the larger share.
TRIAL_SHARE, SHORT_TRIAL_SHARE, NEEDED_SECONDS = 0.4, 0.7, 0.5
# The look doubles if, for this share of cells, its last fifth holds this share of the energy.
UNFINISHED_CELLS, UNFINISHED_ENERGY = 0.2, 0.05
# A filter with this much evidence has a say in the history, which keeps this share of its energy.
SAY_EVIDENCE, KEPT_ENERGY = 20, 0.998
# A filter lasts, for most purposes, as long as it takes to hold this share of its energy.
TYPICAL_ENERGY = 0.98
# A trace's decay is followed until this share of it is left.
DECAY_LEFT = 0.04
# A decay this many times faster is tried for as long as that helps. A very short one is none.
FASTER_DECAY, SHORTEST_DECAY = 1.7, 0.2
BINS_TO_CHECK = 20_000


@dataclass
class LinearCell:
    """A filter, a link, and for a trace the indicator's decay after that."""

    filter: Filter
    """Scaled so that its output, less `mean`, is the drive: of zero mean and unit variance."""
    mean: float
    link: Link
    decay: float
    """The share of a trace's value that is left a bin later."""


@dataclass
class LinearFit:
    cells: list[LinearCell]
    grey: float
    """The filters weigh pixels less this."""

    @property
    def lags(self) -> int:
        return self.cells[0].filter.courses.shape[1]

    @property
    def decay_bins(self) -> int:
        slowest = max(cell.decay for cell in self.cells)
        return round(np.log(DECAY_LEFT) / np.log(slowest)) if slowest else 0

    @property
    def typical_lags(self) -> int:
        return round(median(each.duration(TYPICAL_ENERGY) for each in self._clear_filters()))

    @property
    def sizes(self) -> list[float]:
        """In pixels. A field that is hardly there gets the typical size, as its own is noise."""
        typical = median(each.place.size for each in self._clear_filters())
        filters = (cell.filter for cell in self.cells)
        return [each.place.size if each.evidence > SAY_EVIDENCE else typical for each in filters]

    def _clear_filters(self) -> list[Filter]:
        """Those that are more than noise, or all if none is."""
        filters = [cell.filter for cell in self.cells]
        return [each for each in filters if each.evidence > SAY_EVIDENCE] or filters

    def predictions(self, excerpt: Excerpt) -> np.ndarray:
        """(cells, bins)"""
        found = _outputs(excerpt, [cell.filter for cell in self.cells])
        ages = np.arange(self.decay_bins + 1)
        for row, cell in zip(found, self.cells, strict=True):
            row[:] = cell.link(row - cell.mean)
            if cell.decay:
                weights, mean = cell.decay**ages, row.mean()
                row[:] = mean + convolved(row - mean, weights / weights.sum())
        return found


def room_for_history(recording: Recording, training: Ranges) -> int:
    """The longest history that leaves most frames of every split usable."""
    lengths = np.sort(np.diff(training).ravel())
    typical = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]
    others = [np.diff(ranges).max() for ranges in recording.bin_splits.values() if ranges]
    shortest, needed = min(typical, *others), NEEDED_SECONDS * recording.bin_rate
    room = np.clip(needed, TRIAL_SHARE * shortest, SHORT_TRIAL_SHARE * shortest)
    return int(np.clip(room, 1, MAX_HISTORY))


def fit_cells(
    recording: Recording,
    training: Ranges,
    *,
    history: int | None = None,
    first_lag: int = 0,
    rank: int = 2,
    reach: float | None = None,
    bins_for_links: int = 200_000,
) -> LinearFit:
    """Fit every cell to the frames of `training`.

    Arguments:
        history: The bins that a filter and a decay span together. By default, as many as needed.
        first_lag: The newest frame that a filter sees, counted back from the response's own.
        rank: The most products of a map and a time course in a filter.
        reach: A filter's radius, in sizes of its centre. By default, as far as it has weight.
        bins_for_links: A longer recording is sampled for them.
    """
    room, is_trace = history or room_for_history(recording, training), recording.units == "trace"
    room_for_decay = room // 2 * is_trace
    seconds = max(TRACE_SECONDS if is_trace else SPIKE_SECONDS, 2 * (recording.facts.lag_s or 0))
    look = history or max(FEWEST_LAGS, round(seconds * recording.bin_rate))
    while True:
        look = min(look, room - room_for_decay)
        excerpt = Excerpt.of(recording, training, look, first_lag)
        if not excerpt.pieces:
            raise RetinaError(f"No trial of {recording.path} is long enough to fit a filter to.")
        decays = np.zeros(len(recording.cells))
        if room_for_decay:
            decays = persistence(excerpt.responses).clip(max=DECAY_LEFT ** (1 / room_for_decay))
        filters = fit_filters(excerpt.without_decay(decays), rank)
        lags = look if history else _lags_needed(filters)
        filters = [each.cut(lags, reach) for each in filters]
        fit = with_links(excerpt.sample(bins_for_links), filters, decays)
        if look == room - room_for_decay or not _outlasts(fit, look, recording, first_lag):
            break
        look *= 2
    _try_faster_decays(fit, excerpt, rank, reach)
    return fit


def with_links(excerpt: Excerpt, filters: list[Filter], decays: np.ndarray) -> LinearFit:
    """Each filter is also turned over, if need be, so that responses rise with its output."""
    cells, responses = [], excerpt.without_decay(decays).responses
    for each, output, seen, decay in zip(
        filters, _outputs(excerpt, filters), responses, decays.tolist(), strict=True
    ):
        known = ~np.isnan(seen)
        output, seen = (output[known], seen[known]) if known.any() else np.zeros((2, 1))
        drive, mean, spread = standardised(output)
        if drive @ (seen - seen.mean()) < 0:
            drive, spread = -drive, -spread
        scaled, link = replace(each, courses=each.courses / spread), Link.fit(drive, seen)
        cells.append(LinearCell(scaled, mean / spread, link, decay))
    return LinearFit(cells, excerpt.grey)


def _outputs(excerpt: Excerpt, filters: list[Filter]) -> np.ndarray:
    """(filters, bins)"""
    found = np.zeros((len(filters), excerpt.bins), np.float32)
    size = 2 * max(excerpt.bins, int(np.prod(excerpt.frame_shape)))
    for group in spans(len(filters), VALUES_A_GROUP // size):
        traces = iter(excerpt.project(np.concatenate([each.maps for each in filters[group]])))
        for row, each in zip(found[group], filters[group], strict=True):
            for course in each.courses:
                row += convolved(next(traces), course)
    return found


def _lags_needed(filters: list[Filter]) -> int:
    durations = (each.duration(KEPT_ENERGY) for each in filters if each.evidence > SAY_EVIDENCE)
    look = filters[0].courses.shape[1]
    # One more shows that the time course has ended.
    return min(look, 1 + max(durations, default=look))


def _outlasts(fit: LinearFit, look: int, recording: Recording, first_lag: int) -> bool:
    """Whether enough real filters are still going strong at the end of the look."""
    clear = [at for at, cell in enumerate(fit.cells) if cell.filter.evidence > SAY_EVIDENCE]
    slow = [at for at in clear if fit.cells[at].filter.duration(1 - UNFINISHED_ENERGY) > 0.8 * look]
    if len(slow) <= UNFINISHED_CELLS * len(clear):
        return False
    # A drifting cell can seem to follow a slow movie, but not on new frames as well.
    held_out = Excerpt.of(recording, recording.bin_splits["val"], look, first_lag, BINS_TO_CHECK)
    pairs = zip(fit.predictions(held_out)[slow], held_out.responses[slow], strict=True)
    return sum(shift_test(*pair, look) <= LEVEL for pair in pairs) > UNFINISHED_CELLS * len(clear)


def _try_faster_decays(fit: LinearFit, excerpt: Excerpt, rank: int, reach: float | None) -> None:
    """A trace also lingers because the cell's filter is slow, so its decay may be faster."""
    trying = [at for at, cell in enumerate(fit.cells) if cell.decay]
    while trying:
        own, cells = excerpt.of_cells(trying), [fit.cells[at] for at in trying]
        lingering, misfit = _errors(replace(fit, cells=cells), own)
        faster = np.minimum(lingering, [cell.decay**FASTER_DECAY for cell in cells])
        faster[faster < SHORTEST_DECAY] = 0
        filters = [f.cut(fit.lags, reach) for f in fit_filters(own.without_decay(faster), rank)]
        rivals = with_links(own, filters, faster)
        better = np.flatnonzero(_errors(rivals, own)[1] < misfit)
        for index in better:
            fit.cells[trying[index]] = rivals.cells[index]
        trying = [trying[index] for index in better if faster[index]]


def _errors(fit: LinearFit, excerpt: Excerpt) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, how much of an error is left a bin later, and the variance of what is new."""
    errors = excerpt.responses - fit.predictions(excerpt)
    lingering = persistence(errors)
    return lingering, known_mean(np.square(errors), 1) * (1 - lingering**2)
