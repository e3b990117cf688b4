"""The synthetic retina's cells: five types, each of which tiles the frame.

A cell's centre pools a grid of subunits, which pass on `linear * x + rectified * |x|` of the
filtered movie x. A wider surround is subtracted a little later, and a sigmoid gives the rate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retina_cli.core.reading.arrays import VALUES_AT_ONCE, spans
from retina_cli.ganglion.data.synth_scenes import FRAME_RATE

# Time courses run over lags 1 to 30, so no cell answers within the frame.
TAPS = 30
SURROUND_WIDTH, SURROUND_DELAY_FRAMES = 2.5, 2
# A subunit's standard deviation over the centre's, and in pixels at the least.
SUBUNIT_WIDTH, NARROWEST_SUBUNIT = 0.4, 0.5
PEAK_SPIKES_PER_FRAME = 2.0
Movie = Callable[[slice], np.ndarray]


class CellType(NamedTuple):
    sign: int
    """1 if light excites the linear part, and -1 if dark does."""
    size: float
    peak_ms: float
    rebound: float
    """The height of the time course's second lobe. At 0.6 a lasting step is all but forgotten."""
    surround: float
    """Its total weight over the centre's."""
    threshold: float
    """The drive at which the rate is half its peak, in standard deviations."""
    gain: float
    colours: tuple[float, float]
    linear: float = 1
    rectified: float = 0

    @property
    def polarity(self) -> int:
        """0 is ON-OFF."""
        return 0 if self.rectified > self.linear else self.sign


TYPES = (
    # Sustained OFF and ON cells, linear, with strong surrounds. The second is colour-opponent.
    CellType(-1, 0.9, 80, 0.3, 0.7, 2.5, 1.5, (1, 0.3)),
    CellType(1, 0.75, 95, 0.2, 0.8, 2.4, 1.3, (-0.7, 1)),
    # Transient OFF and ON cells, with half-wave rectified subunits.
    CellType(-1, 1.35, 50, 0.55, 0.3, 2.5, 1.9, (1, 0.8), rectified=1),
    CellType(1, 1.15, 65, 0.5, 0.3, 2.5, 1.7, (0.5, 1), rectified=1),
    # ON-OFF cells, which prefer the dark a little.
    CellType(-1, 1.0, 60, 0.55, 0.3, 2.5, 1.7, (1, 1), linear=0.2, rectified=1),
)
# Types are dealt out in this order, in equal shares, so that OFF cells are even and ON cells odd.
TYPE_ORDER = (0, 1, 2, 3, 4, 1, 0, 3, 2, 4)


class Mosaic:
    """The cells of one type. They share their subunits, and differ in place, size and latency."""

    def __init__(
        self,
        kind: CellType,
        count: int,
        shape: tuple[int, int, int],
        sigma: float,
        random: np.random.Generator,
    ) -> None:
        self.kind = kind
        self.colours = np.array(kind.colours if shape[2] > 1 else [1], np.float32)
        self.centres = _tiling(count, shape[:2], random)
        self.sigmas = sigma * random.uniform(0.92, 1.08, count)
        width = max(NARROWEST_SUBUNIT, SUBUNIT_WIDTH * sigma)
        # Gaussians factor into rows and columns, and each of these lists holds the two factors.
        self.subunits, pools, surrounds = [], [], []
        for side, centres in zip(shape[:2], self.centres.T, strict=True):
            pixels, grid = np.arange(side), np.linspace(0, side - 1, int(side / (2 * width)))
            self.subunits.append(_gaussians(pixels, grid, np.array([width])))
            pools.append(_gaussians(grid, centres, np.sqrt(self.sigmas**2 - width**2)))
            surrounds.append(_gaussians(pixels, centres, SURROUND_WIDTH * self.sigmas))
        self.pools = _outer(*pools)
        self.centre_maps = _outer(*map(np.matmul, pools, self.subunits, strict=True))
        self.surround_maps = np.float32(kind.surround) * _outer(*surrounds)
        self.course = _time_course(kind)
        # Each cell is later than its subunits by part of a frame.
        self.delays = random.uniform(0, 1, count).astype(np.float32)

    def drive(self, contrast: np.ndarray) -> np.ndarray:
        """(T, cells), from contrast (TAPS + T, H, W, channels). T is whole seconds."""
        kind, grey = self.kind, len(self.colours) == 1
        seen = contrast[..., 0] if grey else np.tensordot(contrast, self.colours, 1)
        centre = _filtered(_weighed(seen, self.centre_maps), self.course)
        surround = _filtered(_weighed(seen, self.surround_maps), _later(self.course))
        drive = kind.linear * (centre - surround)
        if kind.rectified:
            rows, columns = self.subunits
            subunits = _filtered((rows @ seen @ columns.T).reshape(len(seen), -1), self.course)
            drive += kind.rectified * _weighed(np.abs(subunits), self.pools)
        return drive

    def truth(self) -> dict[str, np.ndarray]:
        count, peaks = len(self.sigmas), self.centre_maps.max(axis=(1, 2), keepdims=True)
        delays = self.delays[:, None]
        courses = (1 - delays) * self.course + delays * _later(self.course, 1)
        return {
            "true_fields": (self.centre_maps - self.surround_maps) / peaks,
            "true_surrounds": self.surround_maps / peaks,
            "true_time_courses": courses,
            "true_surround_time_courses": _later(courses),
            "true_centres": self.centres,
            "true_sigmas": self.sigmas,
            "true_colours": np.tile(self.colours, (count, 1)),
            "true_types": np.full(count, TYPES.index(self.kind)),
            "true_polarities": np.full(count, self.kind.polarity),
            "true_subunits": np.full(count, self.kind.rectified > 0),
        }


class Retina:
    """Cells that watch frames of `shape`: height, width and channels."""

    def __init__(
        self, cells: int, shape: tuple[int, int, int], random: np.random.Generator
    ) -> None:
        self.shape, self.types = shape, np.resize(TYPE_ORDER, cells)
        counts = np.bincount(self.types)
        # Where cells are many they shrink, so that neighbours of a type are about two sigmas apart.
        spacing = 0.76 * np.sqrt(shape[0] * shape[1] / counts.max())
        sigma = max(1.0, min(min(shape[:2]) / 20, spacing / 2.5))
        self.mosaics = [
            Mosaic(kind, int(count), shape, kind.size * sigma, random)
            for kind, count in zip(TYPES, counts, strict=False)
        ]

    def drive(self, movie: Movie, length: int) -> np.ndarray:
        """(length, cells). The movie follows a grey screen, and is read in whole seconds."""
        seconds = max(1, VALUES_AT_ONCE // (FRAME_RATE * int(np.prod(self.shape))))
        drive = np.empty((length + -length % FRAME_RATE, len(self.types)), np.float32)
        contrast = np.zeros((TAPS, *self.shape), np.float32)
        for rows in spans(len(drive), seconds * FRAME_RATE):
            frames = movie(rows).reshape(-1, *self.shape)
            contrast = np.concatenate([contrast[-TAPS:], frames / np.float32(255) - 0.5])
            drive[rows] = self._by_cell([mosaic.drive(contrast).T for mosaic in self.mosaics]).T
        delays = self._by_cell([mosaic.delays for mosaic in self.mosaics])
        drive -= delays * np.diff(drive, axis=0, prepend=np.float32(0))
        return drive[:length]

    def rates(self, drive: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Spikes per frame: sparse, and saturating. The cells are adapted to the `usual` drive."""
        threshold, gain = np.array([(t.threshold, t.gain) for t in TYPES], np.float32)[self.types].T
        standard = (drive - usual.mean(axis=0)) / usual.std(axis=0)
        return PEAK_SPIKES_PER_FRAME / (1 + np.exp(gain * (threshold - standard)))

    def truth(self) -> dict[str, np.ndarray]:
        parts = [mosaic.truth() for mosaic in self.mosaics]
        return {name: self._by_cell([part[name] for part in parts]) for name in parts[0]}

    def _by_cell(self, by_type: list[np.ndarray]) -> np.ndarray:
        whole = np.empty((len(self.types), *by_type[0].shape[1:]), by_type[0].dtype)
        for index, part in enumerate(by_type):
            whole[self.types == index] = part
        return whole


def _tiling(count: int, frame: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """(count, 2): rows and columns on a jittered grid, which each type shifts its own way."""
    rows = int(np.clip(round(np.sqrt(count * frame[0] / frame[1])), 1, count))
    grid = [
        ((row, column), (rows, len(cells)))
        for row, cells in enumerate(np.array_split(np.arange(count), rows))
        for column in range(len(cells))
    ]
    places, across = np.transpose(grid, (1, 0, 2))
    places = places + random.uniform(0.25, 0.75, 2) + random.uniform(-0.1, 0.1, (count, 2))
    return (0.12 + 0.76 * places / across) * np.subtract(frame, 1)


def _gaussians(at: np.ndarray, centres: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """(centres, at), each summing to 1."""
    distances = np.abs(at - centres[:, None]) / sigmas[:, None]
    # Far tails would be subnormal numbers, with which arithmetic is slow.
    values = np.exp(-(distances**2) / 2) * (distances < 5)
    return (values / values.sum(axis=1, keepdims=True)).astype(np.float32)


def _outer(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return rows[:, :, None] * columns[:, None, :]


def _weighed(frames: np.ndarray, maps: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1) @ maps.reshape(len(maps), -1).T


def _time_course(kind: CellType) -> np.ndarray:
    """A lobe, and a rebound at 1.8 times its latency. It ends in time to be delayed."""
    lags = np.arange(1, TAPS + 1)
    phases = lags * 1000 / FRAME_RATE / kind.peak_ms / np.array([[1], [1.8]])
    lobe, rebound = (phases * np.exp(1 - phases)) ** np.array([[6], [7]])
    fading = np.clip((TAPS - SURROUND_DELAY_FRAMES - lags) / 5, 0, 1)
    return (kind.sign * (lobe - kind.rebound * rebound) * fading).astype(np.float32)


def _later(courses: np.ndarray, frames: int = SURROUND_DELAY_FRAMES) -> np.ndarray:
    return np.roll(courses, frames, axis=-1)


def _filtered(signals: np.ndarray, course: np.ndarray) -> np.ndarray:
    """(TAPS + T, N) to (T, N). A matrix product for each second is faster than a convolution."""
    padded = np.pad(course[::-1], (FRAME_RATE - 1, FRAME_RATE))
    band = np.ascontiguousarray(sliding_window_view(padded, TAPS + FRAME_RATE)[::-1])
    seconds = sliding_window_view(signals, TAPS + FRAME_RATE, axis=0)[::FRAME_RATE]
    return (band @ seconds.swapaxes(1, 2)).reshape(-1, signals.shape[1])
