"""Spike-triggered averages and covariances, and the movie's own correlations to read them by."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg

from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.kernels.triggered import TriggeredSums

PIXELS_FOR_CORRELATIONS, FRAMES_FOR_SPECTRUM, PIXELS_TRACED = 1 << 24, 256, 32
# In white noise, no band of spatial frequencies and no part of the frame has this many times the
# power of another.
WHITE_WITHIN = 1.25


def triggered_sums(excerpt: Excerpt, movie: Iterable[np.ndarray] | None = None) -> np.ndarray:
    """(cells, lags, pixels): the covariance of responses and earlier pixels, times the bins.

    Each piece is taken about its own mean, so a slow drift adds nothing. `movie` gives other
    pieces than the excerpt's own, of the same lengths.
    """
    sums = None
    for frames, span in zip(movie or excerpt.frames(), excerpt.spans, strict=True):
        frames, responses = frames.reshape(len(frames), -1), excerpt.responses[:, span]
        mean = np.nan_to_num(known_mean(responses, 1, keepdims=True)).astype(np.float32)
        # The frames are centred, so sparse responses need not be, and their zeros can be skipped.
        is_dense = (responses == 0).mean(axis=1, keepdims=True) < 0.5
        sums = sums or TriggeredSums(len(responses), excerpt.lags, frames.shape[1])
        sums.add(frames, np.where(np.isnan(responses), mean, responses) - mean * is_dense)
    assert sums
    return sums.result()


def spike_triggered_average(excerpt: Excerpt, baseline: np.ndarray) -> np.ndarray:
    """(cells, lags, *frame), as the difference from the mean frame."""
    spikes = np.nansum(excerpt.responses - baseline[:, None], axis=1).astype(np.float32)
    average = triggered_sums(excerpt) / np.maximum(spikes, 1e-30)[:, None, None]
    return average.reshape(len(average), excerpt.lags, *excerpt.movie.shape[1:])


def lagged(trace: np.ndarray, lags: int, rows: np.ndarray) -> np.ndarray:
    """(rows, lags): the values of `trace` that lead up to each row, newest first."""
    return sliding_window_view(trace, lags)[rows - lags + 1, ::-1]


def triggered_covariance(windows: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """By how much the windows' second moments go with the responses, summed over the windows."""
    centred = windows - windows.mean(axis=0)
    return (centred.T * (responses - responses.mean())) @ centred


@dataclass
class Correlations:
    """A movie's, as if those in time, in space and between colours were independent."""

    in_time: np.ndarray
    """(lags, lags), with ones on the diagonal."""
    in_colour: np.ndarray
    """(channels, channels): the covariance of a pixel."""
    power: np.ndarray
    """(H, W): the cosine spectrum of its changes, which are what cells answer."""
    is_white: bool
    """Whether pixels are independent of their neighbours, and alike."""

    @classmethod
    def of(cls, excerpt: Excerpt) -> Self:
        (height, width, channels), lags = excerpt.frame_shape, excerpt.lags
        sample = excerpt.sample(min(20_000, PIXELS_FOR_CORRELATIONS // (height * width)))
        traced = np.linspace(0, height * width - 1, min(height * width, PIXELS_TRACED)).astype(int)
        gap, stride = lags // 4 + 1, max(1, sample.bins // FRAMES_FOR_SPECTRUM)
        products, in_colour, changes = np.zeros(lags), np.zeros((channels, channels)), []
        for frames in sample.frames():
            traces = frames.reshape(len(frames), -1, channels)[:, traced].astype(np.float32)
            traces -= traces.mean(axis=0)
            length = fft.next_fast_len(len(traces) + lags, real=True)
            spectrum = np.square(np.abs(fft.rfft(traces, length, axis=0))).sum(axis=(1, 2))
            products += fft.irfft(spectrum, length)[:lags]
            in_colour += np.einsum("tpa,tpb->ab", traces, traces) / len(traced) / sample.bins
            changes.append(np.subtract(frames[gap::stride], frames[:-gap:stride], dtype="f4"))
        change = np.concatenate(changes)
        power = np.square(fft.dctn(change, axes=(1, 2), norm="ortho")).sum(axis=(0, 3))
        variance = np.square(change).sum(axis=(0, 3))
        return cls(
            linalg.toeplitz(products / (products[0] or 1)),
            in_colour,
            power,
            is_white=_is_even(power) and _is_even(variance),
        )


def _is_even(image: np.ndarray) -> bool:
    """Whether the rings about its first corner, and its middle and edges, have like means."""
    y, x = (np.arange(side) / side for side in image.shape)
    rings = np.argsort(np.add.outer(y**2, x**2), axis=None)
    from_middle = np.argsort(np.add.outer((y - 0.5) ** 2, (x - 0.5) ** 2), axis=None)
    parts = max(1, min(16, image.size // 32))
    means = [
        image.flat[part].mean()
        for order in (rings, from_middle)
        for part in np.array_split(order, parts)
    ]
    return bool(parts > 1 and max(means) < WHITE_WITHIN * min(means))
