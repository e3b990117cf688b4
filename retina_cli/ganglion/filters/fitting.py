"""From responses to each cell's filter: find it, move the prior onto it, and add parts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.simd import side_by_side
from retina_cli.ganglion.filters.averages import Correlations, triggered_sums
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.filter import Filter, unit
from retina_cli.ganglion.filters.locating import SMALLEST_SIZE, Locator, Match
from retina_cli.ganglion.filters.outlines import fit_outline
from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.filters.priors import Prior, SpatialBasis
from retina_cli.ganglion.filters.regression import FromAverage, FromFrames, Part, Source, improve
from retina_cli.ganglion.filters.starts import start_at

# Cells are taken in groups whose averages hold this many values.
VALUES_A_GROUP = 1 << 25
# Over more than this many bins of white noise, an average with this much evidence is the filter.
LONG_RECORDING, CLEAR_EVIDENCE = 20_000, 200
# With this much, it is a good start for a regression.
START_EVIDENCE = 30
# A regression takes a sample of a longer recording, and the search for its start a smaller one.
BINS_TO_REGRESS, BINS_TO_SEARCH = 80_000, 16_000
# A further part needs this much evidence, and this much more for each weight of its time course.
PART_EVIDENCE, EVIDENCE_A_DEGREE = 15, 2
# The prior is in place once a fit moves it by less than this share of its size.
SETTLED = 0.25
# A place that differs by less than this share would lead to the same fit.
SAME_PLACE = 0.7
# The first place is the likeliest. Another needs this many times its evidence, and this much more.
RIVAL_FACTOR, RIVAL_LEAD = 2, 5

SourceFor = Callable[[SpatialBasis], Source]


def fit_filters(excerpt: Excerpt, rank: int) -> list[Filter]:
    """One for each cell, of at most `rank` parts."""
    excerpt = excerpt.by_check()
    fitter, cells = _Fitter(excerpt, rank), len(excerpt.responses)
    size, filters = excerpt.lags * int(np.prod(excerpt.frame_shape)), {}
    with progress("Finding fields", cells) as report:
        for group in spans(cells, VALUES_A_GROUP // size):
            for cell, found in fitter.fit(excerpt.of_cells(group)):
                filters[group.start + cell] = found.by_pixel(excerpt.checks)
                report(len(filters))
    return [filters[cell] for cell in range(cells)]


class _Fitter:
    def __init__(self, excerpt: Excerpt, rank: int) -> None:
        self.correlations = Correlations.of(excerpt)
        self.locator = Locator(excerpt, self.correlations)
        self.shape, self.lags, self.rank = excerpt.frame_shape, excerpt.lags, rank

    def fit(self, excerpt: Excerpt) -> Iterator[tuple[int, Filter]]:
        """Each cell's number and filter, in any order."""
        is_white, is_long = self.correlations.is_white, excerpt.bins > LONG_RECORDING
        sample = excerpt.sample(BINS_TO_REGRESS)
        sums = triggered_sums(excerpt if is_white else sample)
        starts: dict[int, Filter | list[Place]] = {}
        for cell, found in enumerate(side_by_side(self._from_average, sums)):
            if is_long and isinstance(found, Filter) and found.evidence > CLEAR_EVIDENCE:
                yield cell, found
            else:
                starts[cell] = found
        del sums  # The frames take their place in memory.
        if lost := {cell: start for cell, start in starts.items() if isinstance(start, list)}:
            sample = sample.holding(BINS_TO_SEARCH)
            others = self.locator.by_contrast(sample.of_cells(list(lost)).sample(BINS_TO_SEARCH))
            for places, other in zip(lost.values(), others, strict=True):
                places.append(other)
        each = [sample.of_cells(slice(cell, cell + 1)) for cell in starts]
        yield from zip(starts, side_by_side(self._from_frames, each, starts.values()), strict=True)

    def _from_average(self, sums: np.ndarray) -> Filter | list[Place]:
        """The filter, if white noise shows it well. Otherwise the places where it may be."""
        matches, movie = self.locator.by_average(sums), sums.reshape(-1, *self.shape)
        if not (self.correlations.is_white and sums.any()):
            return [match.place for match in matches]
        source = partial(FromAverage, movie, self.correlations, matches[0].course)
        found = self._fit(source, *self._settle(source, matches[0], moves=1, steps=1), steps=2)
        return found if found.evidence > START_EVIDENCE else [found.place]

    def _from_frames(self, excerpt: Excerpt, start: Filter | list[Place]) -> Filter:
        """From a filter that is nearly right, or from the best of some places."""
        if not (excerpt.varies() and self.correlations.in_colour.any()):
            return Filter.blank(self.shape, self.lags)
        responses = excerpt.responses - np.nanmean(excerpt.responses)
        excerpt = replace(excerpt, responses=responses / np.nanstd(responses))
        if isinstance(start, Filter):
            match, evidence = Match(start.place, *start.separated()[1:]), start.evidence
        else:
            search = excerpt.sample(BINS_TO_SEARCH)
            match, evidence = self._search(search if search.varies() else excerpt, start)
            evidence *= excerpt.bins / search.bins
        return self._fit(partial(FromFrames, excerpt), match, evidence, steps=4)

    def _search(self, excerpt: Excerpt, places: list[Place]) -> tuple[Match, float]:
        """Settle from each place that no earlier one has led to, and take the best."""
        found: list[tuple[Match, float]] = []
        for place in places:
            if not any(place.is_near(match.place, SAME_PLACE) for match, _ in found):
                start = start_at(excerpt, place)
                found.append(self._settle(partial(FromFrames, excerpt), start, moves=3, steps=2))
        best = max(found, key=lambda each: each[1])
        return best if best[1] > RIVAL_FACTOR * found[0][1] + RIVAL_LEAD else found[0]

    def _settle(
        self, source_for: SourceFor, match: Match, moves: int, steps: int
    ) -> tuple[Match, float]:
        """Move the prior onto the field by coarse fits. The last one's evidence comes too."""
        evidence = 0.0
        for _ in range(0 if self.shape[:2] == (1, 1) else moves):
            basis = SpatialBasis(match.place, self.shape)
            rough = _filter([_first_part(source_for(basis), basis, match, steps)], basis)
            before, match, evidence = match.place, _moved(match, rough), rough.evidence
            if match.place.is_near(before, SETTLED):
                break
        return match, evidence

    def _fit(self, source_for: SourceFor, match: Match, evidence: float, steps: int) -> Filter:
        basis = SpatialBasis(match.place, self.shape, evidence)
        source = source_for(basis)
        parts = [_first_part(source, basis, match, steps)]
        while len(parts) < min(self.rank, self.lags) and _add_part(source, basis, parts):
            for part in parts * (steps // 2):
                improve(source, parts, part)
        return _filter(parts, basis)


def _first_part(source: Source, basis: SpatialBasis, match: Match, steps: int) -> Part:
    latency = int(np.abs(match.course).argmax())
    part = Part(basis.centre_alone(match.colours), unit(match.course), latency, Prior(basis.groups))
    for _ in range(steps):
        improve(source, [part], part)
    return part


def _add_part(source: Source, basis: SpatialBasis, parts: list[Part]) -> bool:
    """Try a part that starts as the last one's rate of change, as a delayed surround would be."""
    if parts[0].in_space.evidence < 2 * PART_EVIDENCE:
        return False
    course = unit(np.gradient(parts[-1].course))
    part = Part(np.zeros(len(basis.groups)), course, parts[0].latency, Prior(basis.groups))
    for _ in range(3):
        improve(source, [*parts, part], part)
    if part.in_space.evidence < PART_EVIDENCE + EVIDENCE_A_DEGREE * part.in_time.degrees:
        return False
    parts.append(part)
    return True


def _moved(match: Match, found: Filter) -> Match:
    if not (found.maps.any() and found.courses.any()):
        return match
    image, course, colours = found.separated()
    place, size = fit_outline(image, match.place, with_surround=False).place, match.place.size
    size = float(np.clip(place.size, max(SMALLEST_SIZE, size / 2), 2 * size))
    return Match(place._replace(size=size), course, colours)


def _filter(parts: list[Part], basis: SpatialBasis) -> Filter:
    return Filter(
        np.stack([basis.image(part.weights) for part in parts]),
        np.stack([part.course for part in parts]),
        basis.place,
        parts[0].in_space.evidence,
    )
