"""What filters look like, and how far each cell's data bear that out.

A map or a time course is a sum of basis functions, which come in groups: smooth or fine, near or
far. Each group has a Gaussian prior whose variance is the one that makes the cell's own training
data most probable. So size, smoothness and penalty follow from the data, in any unit.

References:
    MacKay (1992), "Bayesian interpolation".
    Park and Pillow (2011), "Receptive field inference with localized priors".
"""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.kernels.separable import separable_products

# Groups of Hermite functions: their width in field sizes, the ratio of the variances of one order
# and the next, and the highest order.
SPATIAL_GROUPS = (
    (1.0, 0.15, 2),  # A Gaussian centre that is free to shift and grow a little,
    (2.7, 0.1, 2),  # and such a surround.
    (1.0, 0.35, 3),  # The centre's shape,
    (2.5, 0.4, 3),  # and the surround's.
    (0.75, 0.65, 8),  # The centre's lobes,
    (1.5, 0.65, 7),  # and the surround's.
    (0.45, 0.85, 13),  # The centre's finest detail.
)
# The evidence that a cell needs before each group is tried. In a weak one, detail is noise.
EVIDENCE_NEEDED = (0, 0, 0, 0, 20, 100, 500)
# A map reaches this many field sizes from its centre, at most.
REACH = 8
# Groups of smooth curves: how many latencies they last, and their smoothness in log time.
TEMPORAL_GROUPS = ((2.0, 0.35), (2.0, 0.12), (1.6, 0.04), (6.0, 0.3), (np.inf, 0.5))
# A group that determines less than this many weights' worth is dropped.
FEWEST_DEGREES = 0.01


class SpatialBasis:
    """Products of a function of the row and one of the column, in a box about a cell's place."""

    def __init__(self, place: Place, shape: tuple[int, int, int], evidence: float = 0) -> None:
        self.place, self._shape = place, shape
        radius = REACH * place.size + 1
        self._box = tuple(
            slice(max(0, int(at - radius)), min(side, int(at + radius) + 2))
            for at, side in zip(place[:2], shape, strict=False)
        )
        self._corner = self._box[0].start, self._box[1].start
        down: list[np.ndarray] = []
        across: list[np.ndarray] = []
        pairs, groups = [], []
        for group, (width, ratio, order) in enumerate(SPATIAL_GROUPS):
            if group and (evidence < EVIDENCE_NEEDED[group] or shape[:2] == (1, 1)):
                break
            rows, columns = (
                _hermite(np.arange(side.start, side.stop) - at, width * place.size, ratio, order)
                for side, at in zip(self._box, place, strict=False)
            )
            orders = np.argwhere(np.add.outer(range(len(rows)), range(len(columns))) <= order)
            pairs.append(orders + np.array([sum(map(len, down)), sum(map(len, across))]))
            down.append(rows)
            across.append(columns)
            groups += [group] * len(orders)
        self._down, self._across = np.concatenate(down), np.concatenate(across)
        self._pairs = np.concatenate(pairs).T
        self.groups = np.add.outer(len(down) * np.arange(shape[2]), groups).ravel()
        """Of each function. Every colour channel has its own functions and groups."""

    def project(self, frames: np.ndarray, grey: float = 0.0) -> np.ndarray:
        """Frames (T, H, W, K) to their product (T, functions) with each function."""
        return separable_products(frames, grey, self._corner, self._down, self._across, self._pairs)

    def project_centre(self, frames: np.ndarray, grey: float) -> np.ndarray:
        """(T, K): the same for the first function alone, which is the place's own Gaussian."""
        first = self._down[:1], self._across[:1], self._pairs[:, :1]
        return separable_products(frames, grey, self._corner, *first)

    def overlaps(self) -> np.ndarray:
        """The products of one channel's functions with each other."""
        down, across = (each.astype(np.float64) for each in (self._down, self._across))
        rows, columns = self._pairs
        return (down @ down.T)[rows][:, rows] * (across @ across.T)[columns][:, columns]

    def centre_alone(self, colours: np.ndarray) -> np.ndarray:
        """The weights of a Gaussian centre in these colours."""
        return np.outer(colours, np.arange(self._pairs.shape[1]) == 0).ravel()

    def image(self, weights: np.ndarray) -> np.ndarray:
        """The map (H, W, K) that has these weights."""
        grid = np.zeros((self._shape[2], len(self._down), len(self._across)), np.float32)
        grid[:, *self._pairs] = weights.reshape(len(grid), -1)
        image = np.zeros(self._shape, np.float32)
        image[self._box] = np.moveaxis(self._down.T @ grid @ self._across, 0, 2)
        return image


def _hermite(offsets: np.ndarray, width: float, ratio: float, order: int) -> np.ndarray:
    """(orders, pixels), without the orders that pixels are too coarse or too few to show."""
    order = min(order, int((np.pi * width) ** 2 / 2), len(offsets) - 1)
    x = offsets / width
    functions = [np.zeros_like(x), np.exp(-(x**2 - (x**2).min()) / 2)]
    for n in range(order):
        functions.append((2**0.5 * x * functions[-1] - n**0.5 * functions[-2]) / (n + 1) ** 0.5)
    scaled = np.array(functions[1:]) * ratio ** (np.arange(order + 1)[:, None] / 2)
    return np.where(np.abs(scaled) > 1e-7, scaled, 0).astype(np.float32)


@lru_cache(maxsize=256)
def temporal_basis(lags: int, latency: int) -> tuple[np.ndarray, np.ndarray]:
    """Functions (lags, count) for a time course that peaks near this lag, and their groups."""
    lag = np.arange(lags)
    time = np.log(lag + 1 + latency / 2)
    functions = []
    for duration, smoothness in TEMPORAL_GROUPS:
        envelope = 1 / (1 + (lag / (duration * (latency + 1))) ** 4)
        likeness = np.exp(-(np.subtract.outer(time, time) ** 2) / (2 * smoothness**2))
        values, vectors = np.linalg.eigh(np.outer(envelope, envelope) * likeness)
        kept = values > 2e-3 * values[-1]
        functions.append(vectors[:, kept] * np.sqrt(values[kept]))
    groups = np.repeat(range(len(functions)), [each.shape[1] for each in functions])
    return np.hstack(functions), groups


class Prior:
    """The variance of each group's weights, which every call of `solve` improves."""

    def __init__(self, groups: np.ndarray) -> None:
        self._groups = groups
        self._variances: np.ndarray | None = None
        self.degrees = 0.0
        """How many weights' worth the data determine."""
        self.evidence = 0.0
        """The log of how much more probable the data are than with no weights at all."""

    @property
    def active(self) -> np.ndarray:
        """The functions that have not been dropped."""
        if self._variances is None:
            return np.arange(len(self._groups))
        return np.flatnonzero(self._variances[self._groups])

    def solve(self, curvature: np.ndarray, pull: np.ndarray, rounds: int = 3) -> np.ndarray:
        """The most probable weights w, if the log-likelihood is pull . w - w . curvature . w / 2.

        Both arguments cover the `active` functions only.
        """
        active, count = self.active, self._groups.max() + 1
        groups, weights = self._groups[active], np.zeros(len(self._groups))
        if self._variances is None:
            # Each group starts at a part of what it would need to explain the data alone.
            squares = np.bincount(groups, np.square(curvature).sum(axis=1), count)
            self._variances = np.bincount(groups, pull**2, count) / (squares + 1e-300) / 2
        for _ in range(rounds):
            kept = np.flatnonzero(self._variances[groups])
            weights[:], self.degrees, self.evidence = 0, 0.0, 0.0
            if not len(kept):
                break
            scale = np.sqrt(self._variances[groups[kept]])
            precision = curvature[kept][:, kept] * scale * scale[:, None]
            # The second term outweighs rounding errors, for data with no noise in them.
            precision.flat[:: len(kept) + 1] += 1 + 1e-6 * precision.diagonal()
            factor, failed = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
            if failed:
                self._variances /= 10
                continue
            inverse = lapack.dtrtri(factor, lower=True)[0]
            whitened = inverse @ (scale * pull[kept])
            weights[active[kept]] = found = scale * (whitened @ inverse)
            degrees = np.bincount(groups[kept], 1 - np.einsum("ij,ij->j", inverse, inverse), count)
            self.degrees = degrees.sum()
            self.evidence = whitened @ whitened / 2 - np.log(factor.diagonal()).sum()
            squares = np.bincount(groups[kept], found**2, count)
            self._variances = (degrees > FEWEST_DEGREES) * squares / degrees.clip(FEWEST_DEGREES)
        return weights
