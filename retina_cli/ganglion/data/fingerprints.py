"""Knowing stretches of a recording again by their content, wherever they turn up in another.

A stretch is described by whether each value rises, falls or stays from one frame to the next, which
another unit, pixel type or contrast does not change. It runs until it holds enough changes that
no other stretch would match it by chance, and is then hashed. A run stores the hashes of some
stretches, and a score looks up those from every frame. All constants are part of the run format.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retina_cli.core.reading.arrays import blocks
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.rows import Rows
from retina_cli.ganglion.data.splits import Ranges

# How many pixels, and how many cells, are looked at.
MOST_PIXELS, MOST_CELLS = 64, 256
# A turn is a value that stops rising, falling or staying. A stretch needs this many, and one frame
# counts for only a few, since its pixels or cells may well turn together.
TURNS_NEEDED, MOST_TURNS_A_FRAME = 96, 8
# A run stores the stretch from every so many frames.
STRIDE = 16

_RANDOM = np.frombuffer(hashlib.shake_128(b"stretch").digest(8 * (MOST_CELLS + 1)), "<i8") | 1
_BASE, _WEIGHTS = _RANDOM[0], _RANDOM[1:]
_INVERSE_BASE = np.uint64(pow(int(_BASE), -1, 2**64)).view(np.int64)


@dataclass
class _Changes:
    """For each step from one frame to the next: a code for what changed, and how much turned."""

    codes: np.ndarray
    turns: np.ndarray

    @classmethod
    def of(cls, rows: Rows | np.ndarray, most: int) -> "_Changes":
        width = int(np.prod(rows.shape[1:]))
        # A step that shares no factor with the width spreads the columns over the whole frame.
        columns = np.arange(min(most, width)) * 1_000_003 % width
        codes, turns = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        before = np.zeros((1, len(columns)), np.int8)
        for steps in blocks(len(rows) - 1, width):
            values = rows[steps.start : steps.stop + 1].reshape(-1, width)[:, columns]
            signs = (values[1:] > values[:-1]).view(np.int8) - (values[1:] < values[:-1])
            turned = (np.diff(signs, axis=0, prepend=before) != 0).sum(axis=1)
            uniform = (signs == signs[:, :1]).all(axis=1)
            turns.append(np.minimum(turned, np.where(uniform, 1, MOST_TURNS_A_FRAME)))
            codes.append(signs @ _WEIGHTS[: len(columns)])
            before = signs[-1:]
        return cls(np.concatenate(codes), np.concatenate(turns))

    def stretch_ends(self) -> np.ndarray:
        """The last frame of the stretch from each frame, as far as there are whole ones."""
        total = np.cumsum(self.turns)
        ends = np.searchsorted(total, total + TURNS_NEEDED) + 1
        return ends[ends <= len(total)]


def _hashes(codes: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A polynomial hash of `codes[start : ends[start]]` for each start. Integers wrap around."""
    sums = np.cumsum(np.append(0, codes * np.cumprod(np.full(len(codes), _BASE))))
    return (sums[ends] - sums[: len(ends)]) * np.cumprod(np.full(len(ends), _INVERSE_BASE))


@dataclass
class _Stretches:
    """The stretches from every frame of one range."""

    movie_ends: np.ndarray
    movie: np.ndarray
    both: np.ndarray
    """The movie's stretches, hashed together with the responses to them."""
    responses: np.ndarray

    @classmethod
    def of(cls, recording: Recording, start: int, stop: int) -> "_Stretches":
        movie = _Changes.of(recording.frames_by_bin.part(start, stop), MOST_PIXELS)
        responses = _Changes.of(recording.responses.part(start, stop), MOST_CELLS)
        ends = movie.stretch_ends()
        return cls(
            ends,
            movie=_hashes(movie.codes, ends),
            both=_hashes(movie.codes + _BASE * responses.codes, ends),
            responses=_hashes(responses.codes, responses.stretch_ends()),
        )


def fingerprint(recording: Recording, splits: Mapping[str, Ranges]) -> dict[str, np.ndarray]:
    """What a run stores of the splits that it learns from, under the keys SPLIT.KIND."""
    found = {
        name: [_Stretches.of(recording, *each) for each in ranges]
        for name, ranges in splits.items()
    }
    everything = np.sort(_joined([each.movie for split in found.values() for each in split]))
    repeated = everything[1:][everything[1:] == everything[:-1]]
    prints: dict[str, np.ndarray] = {}
    for name, split in found.items():
        movie, both, responses = (
            _joined([_thinned(getattr(each, kind)) for each in split])
            for kind in ("movie", "both", "responses")
        )
        once = ~np.isin(movie, repeated)
        kinds = {"responses": responses, "shown_once": movie[once], "with_responses": both[once]}
        kinds["repeated"] = np.unique(movie[~once])
        prints |= {f"{name}.{kind}": hashes for kind, hashes in kinds.items()}
    return prints


def _thinned(hashes: np.ndarray) -> np.ndarray:
    return np.append(hashes[::STRIDE], hashes[-1:])


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *parts])


class SeenData:
    """What a run learned from, to be looked for in the frames that are about to score it."""

    def __init__(self, prints: Mapping[str, np.ndarray], splits: Sequence[str]) -> None:
        self._known = {
            kind: np.sort(_joined([prints[f"{split}.{kind}"] for split in splits]))
            for kind in ("responses", "shown_once", "with_responses", "repeated")
        }

    def in_range(
        self, recording: Recording, start: int, stop: int, shown_again: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which frames were learned from, and which only show a movie that was.

        A movie that training saw once, and that is now in another recording, is taken for the same
        trial, since sorting or binning its spikes anew changes the responses. Where it is known
        to be `shown_again`, it counts only if the responses are the same too.
        """
        stretches, length = _Stretches.of(recording, start, stop), stop - start
        once = self._has("shown_once", stretches.movie)
        shown = _covered(
            once | self._has("repeated", stretches.movie), stretches.movie_ends, length
        )
        same_trial = not shown_again or self._has("with_responses", stretches.both[once]).all()
        seen = _covered(once & same_trial, stretches.movie_ends, length)
        return seen | self.in_responses(recording.responses.part(start, stop)), shown

    def in_responses(self, responses: Rows | np.ndarray) -> np.ndarray:
        changes = _Changes.of(responses, MOST_CELLS)
        ends = changes.stretch_ends()
        return _covered(self._has("responses", _hashes(changes.codes, ends)), ends, len(responses))

    def _has(self, kind: str, hashes: np.ndarray) -> np.ndarray:
        known = self._known[kind]
        return np.searchsorted(known, hashes) < np.searchsorted(known, hashes, "right")


def _covered(matched: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """The frames of the matched stretches, and those beside them that no stored stretch reaches."""
    depth = np.zeros(length + 1, np.int64)
    np.add.at(depth, np.maximum(np.flatnonzero(matched) - STRIDE, 0), 1)
    np.add.at(depth, np.minimum(ends[matched] + 1 + STRIDE, length), -1)
    return np.cumsum(depth[:-1]) > 0
