"""Whether responses follow the movie in time, judged on a sample at every possible lag."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from retina_cli.core.reading.arrays import blocks, spans
from retina_cli.ganglion.data.rows import Rows

# The sample: frames from the start, pooled to at most this many patches a side, and the most active
# of the cells.
MOST_FRAMES, FEWEST_FRAMES, MOST_PIXELS = 8192, 200, 1 << 28
PATCHES_A_SIDE, MOST_CELLS = 25, 24
# In robust standard deviations over the lags. By chance, the best of them reaches about 6.
CLEAR = 8.0
# A peak is the shift only if it is this many times any other, which a periodic movie's is not.
ALONE = 1.5
# How long after a frame spikes and calcium peak at the latest: in daylight, and in slow cells.
LATEST_SECONDS = {"counts": (0.25, 0.5), "rates": (0.25, 0.5), "trace": (0.6, 1.5)}
USUAL_LATENCY = 0.07
# A slow cell's response is long as well as late, and one on a wrong clock is only late. It lasts
# while it is above this share of its peak, and peaks within this many times that duration.
LASTING, LAG_PER_DURATION = 1 / 3, 2.5
# A filter keeps values past this many standard deviations, and a slip must match this many times
# better than none.
BEYOND_CHANCE, BETTER = 3.5, 2.0
# Seconds by which cells may truly speed up or slow down: more so for a clip of another contrast.
ADAPTATION = {"end": 0.03, "test": 0.06}


@dataclass
class Alignment:
    lags: np.ndarray
    """Seconds by which the responses come after the movie."""
    evidence: np.ndarray
    """How strongly some patch of the movie goes with each cell, at each lag."""
    frame_rate: float
    units: str

    @property
    def duration(self) -> float:
        """The seconds for which the strongest response lasts."""
        best = int(self.evidence.argmax())
        weak = np.flatnonzero(self.evidence < LASTING * self.evidence[best])
        start, stop = (
            weak[weak < best].max(initial=-1),
            weak[weak > best].min(initial=len(self.lags)),
        )
        return float(stop - start - 1) / self.frame_rate

    @property
    def latest(self) -> float:
        return latest_lag(self.units, self.frame_rate, self.duration)

    def best_lag(self) -> float | None:
        """The lag at which the responses follow the movie, or None if no one lag is clear."""
        expected = (self.lags >= 0) & (self.lags <= self.latest)
        best = int(self.evidence.argmax())
        in_time = int(np.where(expected, self.evidence, -np.inf).argmax())
        if self.evidence[best] < CLEAR:
            return None
        if ALONE * self.evidence[in_time] > self.evidence[best]:
            return float(self.lags[in_time])
        own = 2 * latest_lag(self.units, self.frame_rate)
        others = self.evidence[np.abs(self.lags - self.lags[best]) > own]
        alone = self.evidence[best] > ALONE * others.max(initial=0)
        return float(self.lags[best]) if alone else None


def latest_lag(units: str, frame_rate: float, duration: float = np.inf) -> float:
    """The latest that a response of this duration can peak, if the clocks agree."""
    usual, slowest = LATEST_SECONDS[units]
    return max(usual, min(LAG_PER_DURATION * duration, slowest), 3 / frame_rate)


@dataclass
class _Start:
    """What the first frames of a recording show of how its cells follow the movie."""

    cells: np.ndarray
    """The most active ones."""
    alignment: Alignment
    filters: np.ndarray
    """(cells, patches, lags), with zeros where chance could explain a value."""

    @classmethod
    def of(cls, frames: Rows, responses: Rows, frame_rate: float, units: str, count: int) -> Self:
        from scipy import fft

        active, latest = _active_cells(frames, responses, count), latest_lag(units, frame_rate)
        movie, cells = _spectra(frames, responses, 0, count, active)
        reach = min(round(latest * frame_rate) + 1, FEWEST_FRAMES // 2)
        movie, total, filters = movie.conj(), np.zeros(count), []
        for cell in cells:
            correlations = fft.irfft(movie * cell, count)
            squares = np.square(correlations)
            variance = np.maximum(squares.mean(axis=1, keepdims=True), 1e-30)
            total += (squares / variance).max(axis=0)
            scores = correlations[:, :reach] / np.sqrt(variance)
            filters.append(np.where(np.abs(scores) > BEYOND_CHANCE, scores, 0))
        lags = (np.arange(count) - count // 2) / frame_rate
        alignment = Alignment(lags, _standing_out(np.sqrt(total)), frame_rate, units)
        return cls(active, alignment, np.stack(filters))


def measure_alignment(
    frames: Rows, responses: Rows, frame_rate: float, units: str
) -> Alignment | None:
    """None for a recording too short to tell."""
    count = _sample_length(frames, len(frames))
    return _Start.of(frames, responses, frame_rate, units, count).alignment if count else None


def measure_alignment_and_slips(
    frames: Rows, responses: Rows, clip: int, frame_rate: float, units: str
) -> tuple[Alignment | None, dict[str, float]]:
    """Also the seconds by which the "end" and the "test" clip, from frame `clip` on, slipped."""
    # In a long recording, the two take the same sample.
    start = cache(partial(_Start.of, frames, responses, frame_rate, units))
    whole, third = (_sample_length(frames, available) for available in (len(frames), clip // 3))
    return (
        start(whole).alignment if whole else None,
        _slips(frames, responses, clip, frame_rate, start(third)) if third else {},
    )


def _slips(
    frames: Rows, responses: Rows, clip: int, frame_rate: float, first: _Start
) -> dict[str, float]:
    """Filters from the start predict the later parts. A part has slipped if its responses match
    that prediction clearly, and far better at a shift than at none."""
    from scipy import fft

    count, filters, slips = len(first.alignment.lags), first.filters, {}
    parts = {
        "end": (clip - count, count),
        "test": (clip, _sample_length(frames, min(len(frames) - clip, count))),
    }
    for part, (start, length) in parts.items():
        if not (length and filters.any()):
            continue
        movie, cells = _spectra(frames, responses, start, length, first.cells)
        predicted = np.zeros_like(cells)
        for spectrum, each in zip(predicted, filters, strict=True):
            used = each.any(axis=1)
            spectrum += (fft.rfft(each[used], length) * movie[used]).sum(axis=0)
        match = _standing_out(fft.irfft((predicted.conj() * cells).sum(axis=0), length))
        slip = float(match.argmax() - length // 2) / frame_rate
        if match.max() > max(CLEAR, BETTER * match[length // 2]) and abs(slip) > ADAPTATION[part]:
            slips[part] = slip
    return slips


def _sample_length(frames: Rows, available: int) -> int:
    """Zero if there are too few."""
    from scipy import fft

    affordable = max(FEWEST_FRAMES, MOST_PIXELS // int(np.prod(frames.shape[1:])))
    count = min(available, MOST_FRAMES, affordable)
    return fft.prev_fast_len(count, real=True) if count >= FEWEST_FRAMES else 0


def _by_frame(
    frames: Rows, responses: Rows, start: int, count: int, cells: np.ndarray
) -> np.ma.MaskedArray:
    bins = len(responses) // len(frames)
    stretch = responses.part(start * bins, (start + count) * bins)
    parts = [stretch[rows][:, cells] for rows in spans(count * bins, 1024)]
    return np.ma.masked_invalid(np.concatenate(parts)).reshape(count, bins, -1).mean(axis=1)


def _active_cells(frames: Rows, responses: Rows, count: int) -> np.ndarray:
    some = np.linspace(0, responses.shape[1] - 1, min(responses.shape[1], 256)).astype(int)
    activity = (_by_frame(frames, responses, 0, count, some) != 0).sum(axis=0).filled(0)
    return some[np.argsort(-activity, kind="stable")[:MOST_CELLS]]


def _spectra(
    frames: Rows, responses: Rows, start: int, count: int, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of a stretch's patches, and of its cells."""
    stretch, pixels = frames.part(start, start + count), int(np.prod(frames.shape[1:]))
    patches = np.concatenate([_pooled(stretch[rows]) for rows in blocks(count, pixels)])
    values = _by_frame(frames, responses, start, count, cells)
    centred = (values - values.mean(axis=0)).filled(0).astype(np.float32)
    return _whitened_spectra(patches), _whitened_spectra(centred)


def _standing_out(by_lag: np.ndarray) -> np.ndarray:
    """In robust standard deviations, with lag zero in the middle."""
    deviations = np.fft.fftshift(by_lag) - np.median(by_lag)
    spread = max(1.4826 * np.median(np.abs(deviations)), 0.1)
    return deviations / spread


def _pooled(frames: np.ndarray) -> np.ndarray:
    """(T, patches), each the sum of a square of pixels."""
    for axis in (1, 2):
        side = frames.shape[axis]
        step = -(-side // PATCHES_A_SIDE)
        whole = np.moveaxis(frames, axis, 0)[: side // step * step]
        summed = whole.reshape(-1, step, *whole.shape[1:]).sum(axis=1, dtype=np.float32)
        frames = np.moveaxis(summed, 0, axis)
    return frames.reshape(len(frames), -1)


def _whitened_spectra(signals: np.ndarray) -> np.ndarray:
    """(signals, frequencies). With a flat spectrum, slow drifts cannot pass for a match."""
    from scipy import fft, ndimage

    spectra = fft.rfft(np.ascontiguousarray((signals - signals.mean(axis=0)).T))
    power = ndimage.uniform_filter1d(np.square(np.abs(spectra)), 33, axis=1)
    floor = 0.01 * power.mean(axis=1, keepdims=True) + 1e-30
    return spectra / np.sqrt(np.maximum(power, 0) + floor)
