"""Spike-triggered averages, and the rough receptive fields that models are laid out around."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.data.windows import spread_sample

PIXELS_PER_PIECE = 1 << 23
# A few seconds' work. A recording that would take more is sampled.
MULTIPLICATIONS = 4e11
# Time courses are sought among sums of this many triangles, whose knots spread as this power.
BUMPS, BUMP_SPREAD = 8, 1.4
# The sizes of field that are tried, in pixels: 0.7 to 18, three to an octave.
SIZES = 0.7 * 2 ** (np.arange(15) / 3)


def _centred_pieces(
    recording: Recording, ranges: Ranges, lags: int, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Frames (T, pixels) and responses (T, cells) about their means, and which are known."""
    statistics = measure_statistics(recording, ranges)
    piece = max(8 * lags, PIXELS_PER_PIECE // int(np.prod(recording.frames_by_bin.shape[1:])))
    for start, stop in spread_sample(ranges, count, min(piece, 4096)):
        if stop - start > lags:
            frames = recording.frames_by_bin[start:stop].reshape(stop - start, -1)
            responses = recording.responses[start:stop] - statistics.mean.astype(np.float32)
            known = ~np.isnan(responses)
            centred = np.subtract(frames, statistics.pixel_mean, dtype=np.float32)
            yield centred, np.where(known, responses, 0), known


def _correlate(frames: np.ndarray, responses: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(cells, basis, pixels), for a `basis` (lags, count) over the lags from 1."""
    lags = len(basis)
    padded = np.pad(responses[lags:], ((lags - 1, lags), (0, 0)))
    ahead = np.lib.stride_tricks.sliding_window_view(padded, lags, axis=0)
    weights = (ahead.reshape(-1, lags) @ basis).reshape(len(frames), -1)
    return (weights.T @ frames).reshape(responses.shape[1], basis.shape[1], -1)


def spike_triggered_average(recording: Recording, ranges: Ranges, lags: int) -> np.ndarray:
    """(cells, lags, H, W) by lag from 1, as the difference from the mean frame."""
    shape, cells = recording.frames_by_bin.shape[1:], len(recording.cells)
    count = int(5 * MULTIPLICATIONS / (np.prod(shape) * cells * lags))
    total, windows = np.zeros((cells, lags, *shape), np.float32), np.zeros(cells)
    for frames, responses, known in _centred_pieces(recording, ranges, lags, count):
        total += _correlate(frames, responses, np.eye(lags, dtype=np.float32)).reshape(total.shape)
        windows += known[lags:].sum(axis=0)
    statistics = measure_statistics(recording, ranges)
    spikes = (windows * (statistics.mean - statistics.baseline)).astype(np.float32)
    return total / np.maximum(spikes, 1e-12).reshape(-1, 1, *[1] * len(shape))


@dataclass
class RoughFields:
    """A rough space-time separable filter for each cell, to place and start a model."""

    centres: np.ndarray
    """(cells, 2): row and column."""
    sizes: np.ndarray
    """The standard deviation, in pixels, of the Gaussian that matches each best."""
    maps: np.ndarray
    """(cells, H, W), of unit length and positive at the centre."""
    courses: np.ndarray
    """(cells, lags), of unit length, oldest frame first."""
    colours: np.ndarray
    """(cells, channels), of unit length and positive where strongest. Grey has one channel."""


def find_fields(recording: Recording, ranges: Ranges, lags: int, first_lag: int) -> RoughFields:
    """Spike-triggered averages, whitened by the stimulus covariance in space and in time."""
    shape, cells = recording.frames_by_bin.shape[1:], len(recording.cells)
    bumps = _bumps(lags)
    count = max(2000, int(MULTIPLICATIONS / (np.prod(shape) * cells * bumps.shape[1])))
    cross = np.zeros((cells, bumps.shape[1], int(np.prod(shape))), np.float32)
    covariance, power = np.zeros((bumps.shape[1],) * 2), np.zeros(shape[:2])
    channels = int(np.prod(shape[2:]))
    for frames, responses, _ in _centred_pieces(recording, ranges, lags, count):
        cross += _correlate(frames, np.roll(responses, 1 - first_lag, axis=0), bumps)
        # Two dozen pixels are enough for the covariance over time.
        traces = np.lib.stride_tricks.sliding_window_view(
            frames[:, :: max(1, frames.shape[1] // 23)], lags, axis=0
        )
        filtered = traces[..., ::-1].reshape(-1, lags) @ bumps
        covariance += filtered.T @ filtered
        # The spatial spectrum is that of the movie's changes, since those are what cells answer.
        changes = (frames[lags // 4 + 1 :: 32] - frames[: -(lags // 4 + 1) : 32]).reshape(
            -1, *shape[:2], channels
        )
        power += np.square(fft.dctn(changes, axes=(1, 2), norm="ortho")).sum(axis=(0, 3))
    values, vectors = np.linalg.eigh(covariance)
    # The covariance's inverse square root, with a ridge for lags that the movie cannot tell apart.
    half = (vectors / np.sqrt(values + 1e-3 * values.mean() + 1e-12)) @ vectors.T
    sharpen = 1 / (power + power.mean() + 1e-12)
    found = []
    for average in cross:
        planes = np.moveaxis((half @ average).reshape(-1, *shape[:2], channels), 3, 0)
        spectrum = fft.dctn(planes.reshape(-1, *shape[:2]), axes=(1, 2), norm="ortho") * sharpen
        centre, size, image, course = _locate(spectrum.astype(np.float32))
        by_colour = course.reshape(channels, -1)
        colours = np.linalg.svd(by_colour)[0][:, 0]
        colours *= np.sign(colours[np.abs(colours).argmax()])
        course = _unit((bumps @ half @ (colours @ by_colour))[::-1])
        found.append((centre, size, image, course, _unit(colours)))
    return RoughFields(*map(np.array, zip(*found, strict=True)))


def _bumps(lags: int) -> np.ndarray:
    """(lags, count): triangles that widen with the lag."""
    knots = np.unique(np.round((lags - 1) * np.linspace(0, 1, BUMPS) ** BUMP_SPREAD))
    return np.stack(
        [np.interp(np.arange(lags), knots, row) for row in np.eye(len(knots))], axis=1
    ).astype(np.float32)


def _locate(spectrum: np.ndarray) -> tuple[tuple[int, int], float, np.ndarray, np.ndarray]:
    """Match Gaussians of each size against one cell's filter, given as its cosine transform."""
    shape = spectrum.shape[1:]
    frequencies = np.add.outer(*((np.pi * np.arange(side) / side) ** 2 for side in shape)).astype(
        np.float32
    )
    y, x = np.indices(shape)
    best = (-1.0, 0.0, (0, 0), np.ones(len(spectrum)))
    for size in SIZES[: max(1, np.searchsorted(SIZES, min(shape) / 8))].tolist():
        blurred = size * fft.idctn(
            spectrum * np.exp(-frequencies * size**2 / 2), axes=(1, 2), norm="ortho"
        )
        energy = np.square(blurred).sum(axis=0)
        # The transform mirrors the frame, which counts what lies near an edge twice.
        for place, side in zip((y, x), shape, strict=True):
            energy /= 1 + np.exp(-(((np.minimum(place, side - 1 - place) + 0.5) / size) ** 2))
        row, column = map(int, np.unravel_index(energy.argmax(), shape))
        if energy[row, column] > best[0]:
            best = (energy[row, column], size, (row, column), _unit(blurred[:, row, column]))
    _, size, (row, column), course = best
    image = ndimage.gaussian_filter(
        fft.idctn(np.tensordot(course, spectrum, 1), norm="ortho"), size / 3
    )
    # The map is faded out by a Gaussian of three times the field's size.
    return (
        (row, column),
        size,
        _unit(image * np.exp(-((y - row) ** 2 + (x - column) ** 2) / (18 * size**2))),
        course,
    )


def _unit(values: np.ndarray) -> np.ndarray:
    return (values / max(float(np.linalg.norm(values)), 1e-30)).astype(np.float32)
