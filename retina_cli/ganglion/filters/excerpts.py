"""Pieces of a recording, with the responses in memory and the movie on disk."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from retina_cli.ganglion.data.missing import known_mean, ratio
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.rows import Rows
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import evenly_chosen
from retina_cli.ganglion.filters.patterns import Checks, checks_of

BINS_A_PIECE, PIXELS_A_PIECE = 1500, 1 << 23
# A gigabyte. A recording that has more responses is sampled.
MOST_RESPONSES = 1 << 28
# Frames that each cell will read several times are held in memory, up to this many bytes.
MOST_HELD_BYTES = 1 << 28
LONGEST_DECAY = 0.98

Responder = Callable[[int, int], np.ndarray]
"""Gives the responses (bins, cells) from a first bin up to a last."""


@dataclass(frozen=True)
class Excerpt:
    """Column t of `responses` goes with row t of the pieces, laid end to end, and the rows before
    it. It is NaN where it is not known, and where the piece has fewer than `lags` rows so far."""

    movie: Rows
    pieces: Ranges
    responses: np.ndarray
    """(cells, bins)"""
    lags: int
    first_lag: int
    """By how many bins each response comes after the row that it goes with."""
    bin_rate: float
    grey: float
    """Midway between black and white. Filters see pixels as their difference from it."""
    checks: Checks
    is_by_check: bool = False
    """Whether `frames` gives just one pixel of each check."""
    held: Mapping[int, np.ndarray] = field(default_factory=dict)
    """The frames of the pieces that are in memory, by each one's first bin."""

    @classmethod
    def of(
        cls,
        recording: Recording,
        ranges: Ranges,
        lags: int,
        first_lag: int = 0,
        most_bins: int | None = None,
        respond: Responder | None = None,
    ) -> Self:
        """`respond` stands in for the recorded responses, as a model's predictions may."""
        movie, cells = recording.frames_by_bin, len(recording.cells)
        step = max(4 * lags, min(BINS_A_PIECE, PIXELS_A_PIECE // int(np.prod(movie.shape[1:]))))
        # Pieces of one trial overlap by a history, so that cutting it loses no response.
        pieces = [
            [at, min(at + step + lags - 1, stop - first_lag)]
            for start, stop in ranges
            for at in range(start, stop - first_lag - lags + 1, step)
        ]
        most_bins = min(most_bins or MOST_RESPONSES, MOST_RESPONSES // cells)
        pieces = pieces and evenly_chosen(pieces, most_bins)
        spans = _end_to_end(pieces)
        responses = np.full((cells, spans[-1].stop if spans else 0), np.nan, np.float32)
        for (start, stop), span in zip(pieces, spans, strict=True):
            stop += first_lag
            rows = respond(start, stop) if respond else recording.responses[start:stop]
            responses[:, span][:, lags - 1 :] = rows[lags - 1 + first_lag :].T
        grey, checks = sum(recording.levels) / 2, checks_of(recording)
        return cls(movie, pieces, responses, lags, first_lag, recording.bin_rate, grey, checks)

    @property
    def bins(self) -> int:
        return self.responses.shape[1]

    @property
    def spans(self) -> list[slice]:
        """Where each piece lies in `responses`."""
        return _end_to_end(self.pieces)

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """Rows, columns and colour channels."""
        height, width = self.checks.shape if self.is_by_check else self.checks.frame
        return height, width, int(np.prod(self.movie.shape[3:]))

    def frames(self) -> Iterator[np.ndarray]:
        """Each piece, as (bins, rows, columns, channels)."""
        for start, stop in self.pieces:
            yield self.held[start] if start in self.held else self._read(start, stop)

    def _read(self, start: int, stop: int) -> np.ndarray:
        frames = self.movie[start:stop].reshape(stop - start, *self.checks.frame, -1)
        return self.checks.pick(frames) if self.is_by_check else frames

    def holding(self, bins: int) -> Self:
        """With the frames of `sample(bins)` in memory, as far as they fit."""
        room = MOST_HELD_BYTES // (int(np.prod(self.frame_shape)) * self.movie.dtype.itemsize)
        sample = self.sample(bins)
        pieces = zip(sample.pieces, sample.spans, strict=True)
        held = {start: self._read(start, stop) for (start, stop), at in pieces if at.stop <= room}
        return replace(self, held=held)

    def by_check(self) -> Self:
        return replace(self, is_by_check=True, held={})

    def sample(self, bins: int) -> Self:
        """About this many bins, from all over."""
        if bins >= self.bins:
            return self
        spans = dict(zip((start for start, _ in self.pieces), self.spans, strict=True))
        pieces = evenly_chosen(self.pieces, bins)
        responses = np.hstack([self.responses[:, spans[start]] for start, _ in pieces])
        return replace(self, pieces=pieces, responses=responses)

    def of_cells(self, cells: slice | list[int]) -> Self:
        return replace(self, responses=self.responses[cells])

    def varies(self) -> bool:
        """Whether two of its known responses differ."""
        return bool(np.fmax.reduce(self.responses, None) > np.fmin.reduce(self.responses, None))

    def without_decay(self, decays: np.ndarray) -> Self:
        """With what is new in each bin of a trace, scaled to keep the trace's mean."""
        if not decays.any():
            return self
        left = decays[:, None].astype(np.float32)
        change = np.diff(self.responses, axis=1, prepend=np.float32(np.nan))
        change[decays == 0] = 0
        return replace(self, responses=self.responses + change * (left / (1 - left)))

    def project(self, maps: np.ndarray) -> np.ndarray:
        """(count, bins): the frames less `grey`, weighted by each of `maps` (count, H, W, K)."""
        flat = maps.reshape(len(maps), -1).astype(np.float32)
        return np.hstack(
            [
                flat @ np.subtract(frames, self.grey, dtype=np.float32).reshape(len(frames), -1).T
                for frames in self.frames()
            ]
        )


def persistence(responses: np.ndarray) -> np.ndarray:
    """For each of (cells, bins), the share of a bin's departure from the mean that the next has."""
    centred = responses - known_mean(responses, 1, keepdims=True).astype(np.float32)
    products, squares = known_mean(centred[:, 1:] * centred[:, :-1], 1), known_mean(centred**2, 1)
    return np.nan_to_num(ratio(products, squares)).clip(0, LONGEST_DECAY)


def _end_to_end(pieces: Ranges) -> list[slice]:
    ends = accumulate((stop - start for start, stop in pieces), initial=0)
    return [slice(*pair) for pair in pairwise(ends)]
