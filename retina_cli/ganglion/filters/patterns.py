"""What kind of movie a recording shows, as far as that limits what its cells can reveal."""

from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.rows import Rows
from retina_cli.ganglion.filters.places import Place

GLIMPSES = 96
# A shape moves over a blank screen if this share of pixels is blank, this share of the others has
# another beside it, and this share of those that light up does so near where the shape just was.
BLANK_SHARE, SOLID_SHARE, MOVED_SHARE = 0.6, 0.7, 0.9


@dataclass(frozen=True)
class Checks:
    """The blocks of pixels that always change together, as in noise at a screen's resolution.

    No cell can be mapped more finely than these. In most movies each is one pixel.
    """

    starts: tuple[tuple[int, ...], tuple[int, ...]]
    """The first pixel of each, down and across."""
    frame: tuple[int, int]

    @classmethod
    def of(cls, movie: Rows) -> Self:
        frames = _glimpses(movie)[:, 0]
        down, across = (_starts(np.moveaxis(frames, axis, 0)) for axis in (1, 2))
        return cls((down, across), frames.shape[1:3])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts[0]), len(self.starts[1])

    @property
    def steps(self) -> np.ndarray:
        """The height and width of a whole check."""
        return np.array([lengths.max() for lengths in self._lengths()])

    def pick(self, frames: np.ndarray) -> np.ndarray:
        """(T, H, W, K) to one pixel of each check."""
        if self.shape == self.frame:
            return frames
        return frames.take(self.starts[0], 1).take(self.starts[1], 2)

    def repeated(self, image: np.ndarray, axes: tuple[int, int] = (0, 1)) -> np.ndarray:
        """Each check's value in all of its pixels."""
        down, across = self._lengths()
        return image.repeat(down, axes[0]).repeat(across, axes[1])

    def shared_out(self, maps: np.ndarray) -> np.ndarray:
        """(parts, checks, checks, K) to maps of pixels that weigh the movie alike."""
        areas = np.outer(*self._lengths())[..., None].astype(np.float32)
        return self.repeated(maps / areas, (1, 2))

    def summed(self, maps: np.ndarray) -> np.ndarray:
        """The reverse of `shared_out`."""
        return np.add.reduceat(np.add.reduceat(maps, self.starts[0], 1), self.starts[1], 2)

    def in_pixels(self, place: Place) -> Place:
        row, column = (self._origin() + self.steps * place[:2]).clip(0, np.subtract(self.frame, 1))
        return Place(row, column, place.size * self._step())

    def in_checks(self, place: Place) -> Place:
        row, column = (place[:2] - self._origin()) / self.steps
        return Place(row, column, place.size / self._step())

    def _lengths(self) -> list[np.ndarray]:
        return [np.diff([*at, side]) for at, side in zip(self.starts, self.frame, strict=True)]

    def _origin(self) -> np.ndarray:
        """The middle of the first check, which the frame's edge may have cut."""
        return np.array([lengths[0] for lengths in self._lengths()]) - (self.steps + 1) / 2

    def _step(self) -> float:
        steps = self.steps[np.greater(self.shape, 1)]
        return float(steps.prod() ** (1 / len(steps))) if len(steps) else 1.0


_known_checks: WeakKeyDictionary[Recording, Checks] = WeakKeyDictionary()


def checks_of(recording: Recording) -> Checks:
    """They are worked out once, since each excerpt of the recording asks for them."""
    if recording not in _known_checks:
        _known_checks[recording] = Checks.of(recording.frames)
    return _known_checks[recording]


def _starts(lines: np.ndarray) -> tuple[int, ...]:
    edges = 1 + np.flatnonzero((lines[1:] != lines[:-1]).any(axis=(1, 2, 3)))
    if len(edges) < 2:
        return 0, *edges.tolist()
    step = int(np.gcd.reduce(np.diff(edges)))
    return 0, *range(edges[0] % step or step, len(lines), step)


def _glimpses(movie: Rows) -> np.ndarray:
    """(count, 2, H, W, K): pairs of neighbouring frames, from all over and out of any rhythm."""
    starts = np.random.default_rng(0).integers(max(1, len(movie) - 1), size=GLIMPSES)
    pairs = movie.gather(np.unique(starts), min(2, len(movie)))
    return pairs.reshape(*pairs.shape[:4], -1)


def shows_moving_shapes(movie: Rows, checks: Checks) -> bool:
    """Whether it is a bar or the like that crosses a blank screen.

    Place and time then go together, and one edge always follows the other. So a late ON cell
    cannot be told from an early OFF cell, nor a large field from a slow one.
    """
    before, after = (checks.pick(frames) for frames in _glimpses(movie).swapaxes(0, 1)[[0, -1]])
    blank = np.median(before, axis=0)
    was, now = ((frames != blank).any(axis=3) for frames in (before, after))
    if not (new := now & ~was).any() or 1 - now.mean() < BLANK_SHARE:
        return False
    beside = max((now[:, 1:] & now[:, :-1]).sum(), (now[:, :, 1:] & now[:, :, :-1]).sum())
    reach = 1 + 2 * max(1, max(checks.shape) // 8)
    near = ndimage.maximum_filter(was, (1, reach, reach))
    return bool(beside > SOLID_SHARE * now.sum() and near[new].mean() > MOVED_SHARE)
