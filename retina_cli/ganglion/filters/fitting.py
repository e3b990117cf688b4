"""From responses to each cell's filter: find it, move the prior onto it, and add parts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.simd import side_by_side
from retina_cli.ganglion.filters.averages import Correlations, triggered_sums
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.filter import Filter, unit
from retina_cli.ganglion.filters.locating import SMALLEST_SIZE, Locator, Match, Place
from retina_cli.ganglion.filters.outlines import fit_outline
from retina_cli.ganglion.filters.priors import Prior, SpatialBasis
from retina_cli.ganglion.filters.regression import FromAverage, FromFrames, Part, Source, improve
from retina_cli.ganglion.filters.starts import best_start

# Cells are taken in groups whose averages hold this many values.
VALUES_AT_ONCE = 1 << 26
# Under this many bins of white noise, an average with this much evidence needs no regression.
LONG_RECORDING, CLEAR_EVIDENCE = 20_000, 200
# A regression takes a sample of a longer recording, and the search for its start a smaller one.
BINS_TO_REGRESS, BINS_TO_SEARCH = 80_000, 16_000
# A further part needs this much evidence, and this much more for each weight of its time course.
PART_EVIDENCE, EVIDENCE_A_DEGREE = 15, 2
# The prior is in place once a fit moves it by less than this share of its size.
SETTLED = 0.25

SourceFor = Callable[[SpatialBasis, bool], Source]
"""The data in a basis: all of it if the flag is set, or else enough to place the prior by."""


def fit_filters(excerpt: Excerpt, rank: int) -> list[Filter]:
    """One for each cell, of at most `rank` parts."""
    fitter, cells = _Fitter(excerpt, rank), len(excerpt.responses)
    size, filters = excerpt.lags * int(np.prod(excerpt.frame_shape)), {}
    with progress("Finding fields", cells) as report:
        for group in spans(cells, max(1, VALUES_AT_ONCE // size)):
            for cell, found in fitter.fit(excerpt.of_cells(group)):
                filters[group.start + cell] = found
                report(len(filters))
    return [filters[cell] for cell in range(cells)]


class _Fitter:
    def __init__(self, excerpt: Excerpt, rank: int) -> None:
        self.correlations = Correlations.of(excerpt)
        self.locator = Locator(excerpt, self.correlations)
        self.shape, self.lags, self.rank = excerpt.frame_shape, excerpt.lags, rank
        self.average_may_do = self.correlations.is_white and excerpt.bins > LONG_RECORDING

    def fit(self, excerpt: Excerpt) -> Iterator[tuple[int, Filter]]:
        """Each cell's number and filter, in any order."""
        sums = triggered_sums(excerpt if self.average_may_do else excerpt.sample(BINS_TO_REGRESS))
        places = {}
        for cell, found in enumerate(side_by_side(self._from_average, sums)):
            if isinstance(found, Filter):
                yield cell, found
            else:
                places[cell] = found
        if places:
            sample = excerpt.of_cells(list(places)).sample(BINS_TO_REGRESS)
            by_contrast = self.locator.by_contrast(sample.sample(BINS_TO_SEARCH))
            pairs = zip(places.values(), by_contrast, strict=True)
            both = [list(dict.fromkeys(pair)) for pair in pairs]
            each = [sample.of_cells(slice(index, index + 1)) for index in range(len(places))]
            yield from zip(places, side_by_side(self._from_frames, each, both), strict=True)

    def _from_average(self, sums: np.ndarray) -> Filter | Place:
        """The filter if the average is enough for it, or else the place to start from."""
        match, movie = self.locator.by_average(sums), sums.reshape(-1, *self.shape)

        def source(basis: SpatialBasis, whole: bool) -> Source:
            return FromAverage(movie, basis, self.correlations, match.course)

        if not (self.average_may_do and sums.any()):
            return match.place
        found = self._fit(source, match, moves=1, steps=2)
        return found if found.evidence > CLEAR_EVIDENCE else match.place

    def _from_frames(self, excerpt: Excerpt, places: list[Place]) -> Filter:
        if not excerpt.varies():
            return Filter.blank(self.shape, self.lags)
        responses = excerpt.responses - np.nanmean(excerpt.responses)
        excerpt = replace(excerpt, responses=responses / np.nanstd(responses))
        search = excerpt.sample(BINS_TO_SEARCH)
        search = search if search.varies() else excerpt

        def source(basis: SpatialBasis, whole: bool) -> Source:
            return FromFrames(excerpt if whole else search, basis)

        start = best_start(search, places)
        return self._fit(source, start, moves=3, steps=4, growth=excerpt.bins / search.bins)

    def _fit(self, source_for: SourceFor, match: Match, moves: int, steps: int, growth: float = 1) -> Filter:
        """The whole data are `growth` times as much as those that place the prior."""
        evidence = 0.0
        for _ in range(0 if self.shape[:2] == (1, 1) else moves):
            basis = SpatialBasis(match.place, self.shape)
            source = source_for(basis, False)
            rough = _filter([_first_part(source, basis, match, steps // 2)], basis)
            before, match, evidence = match.place, _moved(match, rough), rough.evidence
            if np.abs(np.subtract(match.place, before)).max() < SETTLED * before.size:
                break
        basis = SpatialBasis(match.place, self.shape, evidence * growth)
        source = source_for(basis, True)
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
