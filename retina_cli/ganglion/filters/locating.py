"""Roughly where in the frame each cell looks, and how large a part it sees."""

from collections.abc import Callable
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from retina_cli.ganglion.filters.averages import Correlations, triggered_sums
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.places import Place

# Time courses are sought among sums of this many triangles, whose knots spread as this power.
BUMPS, BUMP_SPREAD = 10, 1.6
SMALLEST_SIZE, SIZES_AN_OCTAVE = 0.5, 2
# A cell that answers a change of either sign is sought with changes over these times.
CHANGE_SECONDS = (0.05, 0.13)
# That search is costly, so its smallest Gaussians cover the frame in this many places at most.
PLACES_FOR_CONTRAST = 2500
# A Gaussian hardly answers a cosine that turns by more than this many radians over its size.
FINEST_TURN = 4


@cache
def bumps(lags: int) -> np.ndarray:
    """(lags, count): triangles that widen with the lag."""
    knots = np.unique(np.round((lags - 1) * np.linspace(0, 1, BUMPS) ** BUMP_SPREAD))
    triangles = [np.interp(np.arange(lags), knots, row) for row in np.eye(len(knots))]
    return np.stack(triangles, axis=1).astype(np.float32)


def whitening(covariance: np.ndarray) -> np.ndarray:
    """The inverse square root, with a ridge for directions that the movie hardly has."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.sqrt(values.clip(0) + 1e-3 * values.mean() + 1e-30)) @ vectors.T


class Gaussians:
    """Round Gaussians of every size and place, of unit length, to match against images."""

    def __init__(self, height: int, width: int, smallest: float = SMALLEST_SIZE) -> None:
        octaves = np.log2(max(height / 4, width / 4, smallest) / smallest)
        sizes = smallest * 2 ** np.arange(0, octaves + 0.01, 1 / SIZES_AN_OCTAVE)
        self._profiles, places, counts = [], [], []
        for size in sizes:
            (rows, down), (columns, across) = (_profiles(side, size) for side in (height, width))
            self._profiles.append((down, across))
            places.append(np.stack(np.meshgrid(rows, columns, size, indexing="ij"), -1))
            counts.append(np.prod([max(1, side / (2.5 * size)) for side in (height, width)]))
        self.places = np.concatenate([each.reshape(-1, 3) for each in places])
        self.rivals = np.repeat(counts, [each.size // 3 for each in places])
        """How many Gaussians of each one's size fit in the frame side by side."""

    def variance(self, power: np.ndarray) -> np.ndarray:
        """Of each one's match with noise that has this cosine spectrum, beside white noise's."""
        squares = np.add.outer(*((np.pi * np.arange(side) / side) ** 2 for side in power.shape))
        sizes, size_of = np.unique(self.places[:, 2], return_inverse=True)
        variances = [np.average(power, weights=np.exp(-squares * size**2)) for size in sizes]
        return (np.array(variances) / power.mean() + 1e-9)[size_of]

    def match(self, images: np.ndarray) -> np.ndarray:
        """(count, H, W) to (count, Gaussians)."""
        return _through(images, self._profiles)

    def matcher(self, gains: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """`match` for images whose cosine spectrum is first multiplied by `gains` (H, W).

        It works on that spectrum, less the frequencies that are too fine for every Gaussian.
        """
        share = min(1, FINEST_TURN / (np.pi * self.places[:, 2].min()))
        rows, columns = (
            fft.dct(np.eye(side, dtype=np.float32), axis=0, norm="ortho")[: ceil(share * side)]
            for side in gains.shape
        )
        spectra = [(down @ rows.T, across @ columns.T) for down, across in self._profiles]
        gains = gains[: len(rows), : len(columns)]

        def match(images: np.ndarray) -> np.ndarray:
            coarse = _through(images, [(rows, columns)]).reshape(-1, *gains.shape)
            return _through(coarse * gains, spectra)

        return match


def _through(images: np.ndarray, profiles: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(count, products): each image times every pair of a profile down and one across."""
    count, height, width = images.shape
    rows = images.reshape(-1, width)
    return np.hstack(
        [
            (down @ (rows @ across.T).reshape(count, height, -1)).reshape(count, -1)
            for down, across in profiles
        ]
    )


def _profiles(side: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    centres = np.linspace(0, side - 1, min(side, int(side / size) + 2))
    profiles = np.exp(-((centres[:, None] - np.arange(side)) ** 2) / (2 * size**2))
    # Tails that float32 holds only as subnormal numbers would slow every product down.
    profiles[profiles < 1e-6] = 0
    return centres, (profiles / np.linalg.norm(profiles, axis=1, keepdims=True)).astype(np.float32)


class Match(NamedTuple):
    place: Place
    course: np.ndarray
    """(lags,)"""
    colours: np.ndarray
    """(channels,)"""


class Locator:
    """Finds the Gaussian that best matches what drives a cell."""

    def __init__(self, excerpt: Excerpt, correlations: Correlations) -> None:
        self._shape, self._gaussians = excerpt.frame_shape, Gaussians(*excerpt.frame_shape[:2])
        basis, power = bumps(excerpt.lags), correlations.power
        self._in_time = (basis @ whitening(basis.T @ correlations.in_time @ basis)).astype("f4")
        self._gains, self._noise = None, np.ones(1)
        if not correlations.is_white and power.any():
            self._gains = (power.mean() / (power + power.mean())).astype(np.float32)
            self._noise = self._gaussians.variance(power * self._gains**2)

    def by_average(self, sums: np.ndarray) -> list[Match]:
        """From one cell's `triggered_sums`, whitened by the stimulus covariance.

        The first is the best fit to that. The second, if it differs, stands out most from the
        noise, which whitening makes stronger at small sizes.
        """
        height, width, channels = self._shape
        images = np.moveaxis((self._in_time.T @ sums).reshape(-1, *self._shape), 3, 1)
        images = self._sharpened(images.reshape(-1, height, width))
        images /= np.abs(images).max() or 1
        matches = self._gaussians.match(images)
        # Among more rivals, noise reaches a higher peak.
        luck = np.square(images).mean() * 3 * np.log(self._gaussians.rivals)
        energy, found = np.square(matches).sum(axis=0), []
        for best in dict.fromkeys(
            np.argmax(each - luck) for each in (energy, energy / self._noise)
        ):
            left, _, right = np.linalg.svd(matches[:, best].reshape(-1, channels))
            found.append(
                Match(Place(*self._gaussians.places[best]), self._in_time @ left[:, 0], right[0])
            )
        return found

    def by_contrast(self, excerpt: Excerpt) -> list[Place]:
        """For each cell, where a change of either sign best goes with its responses.

        An ON-OFF cell's average can be flat, and only this finds it then.
        """
        height, width, channels = self._shape
        smallest = max(1, (height * width / PLACES_FOR_CONTRAST) ** 0.5)
        gaussians = Gaussians(height, width, smallest)
        if len(gaussians.places) == 1:
            return [Place(*gaussians.places[0])] * len(excerpt.responses)
        spans = sorted({max(1, round(seconds * excerpt.bin_rate)) for seconds in CHANGE_SECONDS})
        places = np.tile(gaussians.places, (len(spans), 1))
        variance = np.zeros(len(places))
        match = gaussians.match if self._gains is None else gaussians.matcher(self._gains)

        def contrast(frames: np.ndarray) -> np.ndarray:
            images = np.moveaxis(frames, 3, 1).reshape(-1, height, width).astype(np.float32)
            matches = match(images).reshape(len(frames), -1)
            changes = []
            for span in spans:
                smooth = ndimage.uniform_filter1d(matches, span, axis=0, origin=(span - 1) // 2)
                change = np.abs(smooth - np.roll(smooth, span, axis=0))
                changes.append(change.reshape(len(frames), channels, -1).sum(axis=1))
            variance[:] += (both := np.hstack(changes)).var(axis=0)
            return both

        scores = np.zeros((len(excerpt.responses), len(places)))
        sums = triggered_sums(excerpt, map(contrast, excerpt.frames()))
        for span, part in zip(spans, np.split(np.arange(len(places)), len(spans)), strict=True):
            lasting = ndimage.uniform_filter1d(sums[..., part], span, axis=1, mode="constant")
            # Slow changes scatter more by chance, so each span is measured by its own scatter.
            strength = lasting / np.sqrt(variance[part] + 1e-30)
            scores[:, part] = strength.max(axis=1) / (strength.std(axis=(1, 2))[:, None] + 1e-30)
        return [Place(*place) for place in places[scores.argmax(axis=1)]]

    def _sharpened(self, images: np.ndarray) -> np.ndarray:
        if self._gains is None:
            return images
        spectra = fft.dctn(images, axes=(1, 2), norm="ortho") * self._gains
        return fft.idctn(spectra, axes=(1, 2), norm="ortho")
