"""The baseline that a cell model has to beat: a tidied spike-triggered average and a cubic.

The average starts at lag 0. It is smoothed in space, windowed around its peak and cut to a low
rank. How much of each, and the number of lags, are chosen for each cell on validation data.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from cell_data import Split, Splits
from numpy.polynomial import Polynomial
from scipy.ndimage import gaussian_filter
from scipy.signal import oaconvolve

from retina_cli.core.reading.arrays import spans

LAGS = (2, 4, 8, 16, 40)
# Standard deviations of Gaussians, in pixels.
SMOOTHING, WINDOWS = (0, 0.7, 1.5), (3, 5, np.inf)
RANKS = (1, 3)
# Four coefficients need no more.
BINS_FOR_CUBIC = 20_000
BLOCK = 2048


def predict(data: Splits) -> tuple[np.ndarray, np.ndarray]:
    """The responses (T, cells) to the validation frames and to the test frames."""
    grey, averages = data.train.frames.mean(axis=0, dtype=np.float32), sta(data.train, max(LAGS))
    sample = Split(*(each[:BINS_FOR_CUBIC] for each in data.train))
    best = np.full(len(averages), -np.inf)
    val, test = np.zeros_like(data.val.responses), np.zeros_like(data.test.responses)
    for lags, smoothing, window in product(LAGS, SMOOTHING, WINDOWS):
        courses, fields = _components(_tidied(averages[:, :lags], smoothing, window))
        drives = [_drives(each.frames, grey, courses, fields) for each in (sample, *data[1:])]
        for rank in RANKS:
            fitted, *held_out = (each[..., :rank].sum(axis=-1) for each in drives)
            on_val, on_test = _through_cubics(fitted, sample.responses, held_out)
            r = data.val.r(on_val)
            better = r > best
            best[better] = r[better]
            val[:, better], test[:, better] = on_val[:, better], on_test[:, better]
    return val, test


def sta(split: Split, lags: int) -> np.ndarray:
    """(cells, lags, H, W, channels), up to a scale. A trace weighs the frames as spikes do."""
    weights = np.nan_to_num(split.responses - np.nanmean(split.responses, axis=0))
    ahead = np.lib.stride_tricks.sliding_window_view(
        np.pad(weights, ((0, lags - 1), (0, 0))), lags, axis=0
    )
    total = sum(
        ahead[rows].reshape(len(pixels), -1).T @ pixels
        for rows, pixels in _blocks(split.frames, split.frames.mean(axis=0, dtype=np.float32))
    )
    return np.reshape(total, (-1, lags, *split.frames.shape[1:])) / len(weights)


def peaks(averages: np.ndarray) -> np.ndarray:
    """(cells, 2): the row and column at which each average is strongest."""
    # Unsmoothed, the strongest pixel of a short recording is often noise.
    strength = np.abs(_smoothed(averages, 1)).max(axis=(1, 4))
    return np.array([np.unravel_index(each.argmax(), each.shape) for each in strength])


def _smoothed(averages: np.ndarray, pixels: float) -> np.ndarray:
    return gaussian_filter(averages, pixels, mode="constant", axes=(2, 3))


def _blocks(frames: np.ndarray, grey: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    for rows in spans(len(frames), BLOCK):
        yield rows, (frames[rows] - grey).reshape(-1, grey.size)


def _tidied(averages: np.ndarray, smoothing: float, window: float) -> np.ndarray:
    offsets = np.indices(averages.shape[2:4]) - peaks(averages)[..., None, None]
    taper = np.exp(-np.square(offsets / window).sum(axis=1) / 2, dtype=np.float32)
    return _smoothed(averages, smoothing) * taper[:, None, :, :, None]


def _components(averages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strongest time courses (cells, lags, rank) and their fields (cells, rank, pixels)."""
    flat = averages.reshape(*averages.shape[:2], -1)
    courses = np.linalg.eigh(flat @ flat.mT).eigenvectors[..., ::-1][..., : max(RANKS)]
    return courses, courses.mT @ flat


def _drives(
    frames: np.ndarray, grey: np.ndarray, courses: np.ndarray, fields: np.ndarray
) -> np.ndarray:
    """(T, cells, rank)"""
    flat = fields.reshape(-1, grey.size).T
    seen = np.concatenate([pixels @ flat for _, pixels in _blocks(frames, grey)])
    seen = seen.reshape(len(frames), *fields.shape[:2])
    return oaconvolve(seen, courses.transpose(1, 0, 2), axes=0)[: len(frames)]


def _through_cubics(
    fitted: np.ndarray, responses: np.ndarray, held_out: list[np.ndarray]
) -> list[np.ndarray]:
    """Fit each cell's cubic to the first drive, and apply it to the others."""
    predictions = [np.zeros_like(drive) for drive in held_out]
    for cell, (drive, response) in enumerate(zip(fitted.T, responses.T, strict=True)):
        known = ~np.isnan(response)
        if known.any() and np.ptp(drive[known]):
            cubic = Polynomial.fit(drive[known], response[known], 3)
            for predicted, other in zip(predictions, held_out, strict=True):
                predicted[:, cell] = cubic(other[:, cell])
    return predictions
