"""Whether responses follow the movie in time, judged on a sample at every possible lag."""

from dataclasses import dataclass

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.ganglion.data.rows import Rows

# The sample: frames from the start, pooled to at most this many patches a side, and the most active
# of the cells.
MOST_FRAMES, FEWEST_FRAMES, MOST_PIXELS = 8192, 200, 1 << 28
PATCHES_A_SIDE, MOST_CELLS = 25, 12
# In robust standard deviations over the lags. By chance, the best of them reaches about 6.
CLEAR = 8.0
# A peak is the shift only if it is this many times any other, which a periodic movie's is not.
ALONE = 1.5
# How long after a frame spikes and calcium answer it at the latest, and a usual latency.
LATEST_SECONDS = {"counts": 0.5, "rates": 0.5, "trace": 1.5}
USUAL_LATENCY = 0.07


@dataclass
class Alignment:
    lags: np.ndarray
    """Seconds by which the responses come after the movie."""
    evidence: np.ndarray
    """How strongly some patch of the movie goes with each cell, at each lag."""
    latest: float

    def best_lag(self) -> float | None:
        """The lag at which the responses follow the movie, or None if no one lag is clear."""
        expected = (self.lags >= 0) & (self.lags <= self.latest)
        best = int(self.evidence.argmax())
        in_time = int(np.where(expected, self.evidence, -np.inf).argmax())
        if self.evidence[best] < CLEAR:
            return None
        if ALONE * self.evidence[in_time] > self.evidence[best]:
            return float(self.lags[in_time])
        others = self.evidence[np.abs(self.lags - self.lags[best]) > 2 * self.latest]
        alone = self.evidence[best] > ALONE * others.max(initial=0)
        return float(self.lags[best]) if alone else None


def latest_lag(units: str, frame_rate: float) -> float:
    return max(LATEST_SECONDS[units], 3 / frame_rate)


def measure_alignment(
    frames: Rows, responses: Rows, frame_rate: float, units: str
) -> Alignment | None:
    """None for a recording too short to tell."""
    from scipy import fft

    pixels, bins = int(np.prod(frames.shape[1:])), len(responses) // len(frames)
    count = min(len(frames), MOST_FRAMES, max(FEWEST_FRAMES, MOST_PIXELS // pixels))
    if count < FEWEST_FRAMES:
        return None
    count = fft.prev_fast_len(count, real=True)
    blocks = spans(count, max(1, (1 << 22) // pixels))
    patches = np.concatenate([_pooled(frames[rows]) for rows in blocks])
    some = np.linspace(0, responses.shape[1] - 1, min(responses.shape[1], 256)).astype(int)
    parts = [responses[rows][:, some] for rows in spans(count * bins, 1024)]
    cells = np.ma.masked_invalid(np.concatenate(parts)).reshape(count, bins, -1).mean(axis=1)
    active = np.argsort(-(cells != 0).sum(axis=0).filled(0), kind="stable")[:MOST_CELLS]
    cells = (cells - cells.mean(axis=0)).filled(0)[:, active].astype(np.float32)
    movie, total = _whitened_spectra(patches).conj(), np.zeros(count)
    for cell in _whitened_spectra(cells):
        squares = np.square(fft.irfft(movie * cell, count))
        total += (squares / np.maximum(squares.mean(axis=1, keepdims=True), 1e-30)).max(axis=0)
    strength = fft.fftshift(np.sqrt(total))
    deviations = strength - np.median(strength)
    spread = max(1.4826 * np.median(np.abs(deviations)), 0.1)
    lags = (np.arange(count) - count // 2) / frame_rate
    return Alignment(lags, deviations / spread, latest_lag(units, frame_rate))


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
