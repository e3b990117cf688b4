"""A cell's linear filter in space, time and colour."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from retina_cli.ganglion.filters.locating import SMALLEST_SIZE
from retina_cli.ganglion.filters.patterns import Checks
from retina_cli.ganglion.filters.places import Place

# A filter reaches as far as it takes to hold this share of its weights' magnitudes.
KEPT_WEIGHT = 0.995


@dataclass
class Filter:
    """A sum of products of a map and a time course."""

    maps: np.ndarray
    """(parts, H, W, K)"""
    courses: np.ndarray
    """(parts, lags), newest frame first."""
    place: Place
    evidence: float = 0.0
    """The log of how much more probable the training data are with it than with none."""
    reach: float = np.inf
    """Its maps are zero beyond this many pixels from `centre`."""

    @classmethod
    def blank(cls, shape: tuple[int, int, int], lags: int) -> Self:
        middle = Place(shape[0] // 2, shape[1] // 2, SMALLEST_SIZE)
        return cls(np.zeros((1, *shape), np.float32), np.zeros((1, lags)), middle)

    @property
    def centre(self) -> tuple[int, int]:
        return round(self.place.row), round(self.place.column)

    def by_check(self, checks: Checks) -> Self:
        """With a weight for each check, and without the parts that are zero."""
        used = self.maps.any(axis=(1, 2, 3)) | (np.arange(len(self.maps)) == 0)
        maps, place = checks.summed(self.maps[used]), checks.in_checks(self.place)
        return replace(self, maps=maps, courses=self.courses[used], place=place)

    def by_pixel(self, checks: Checks) -> Self:
        return replace(self, maps=checks.shared_out(self.maps), place=checks.in_pixels(self.place))

    def cut(self, lags: int, reach: float | None) -> Self:
        """To this many lags, and to this many sizes from its centre or to where it has faded."""
        rows, columns = (np.arange(side) for side in self.maps.shape[1:3])
        squares = np.add.outer((rows - self.centre[0]) ** 2, (columns - self.centre[1]) ** 2)
        if reach:
            farthest = int((reach * self.place.size) ** 2)
        else:
            weights = np.tensordot(np.linalg.norm(self.courses, axis=1), np.abs(self.maps), 1)
            within = np.bincount(squares.ravel(), weights.sum(axis=2).ravel()).cumsum()
            farthest = int(np.argmax(within >= KEPT_WEIGHT * within[-1]))
        maps = self.maps * (squares <= farthest)[..., None]
        # Midway to the next whole square, so that no rounding moves a pixel across.
        return replace(
            self, maps=maps, courses=self.courses[:, :lags], reach=(farthest + 0.5) ** 0.5
        )

    def duration(self, share: float) -> int:
        """How many lags hold this share of its energy."""
        maps = self.maps.reshape(len(self.maps), -1)
        energy = np.einsum("al,ab,bl->l", self.courses, maps @ maps.T, self.courses).cumsum()
        return 1 + int(np.argmax(energy >= share * energy[-1]))

    def separated(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest product of one map (H, W), time course and weight for each colour.

        The map's centre and the strongest colour are positive, and all three have unit length.
        """
        basis, mixing = np.linalg.qr(self.courses.T)
        flat = mixing @ self.maps.reshape(len(self.maps), -1)
        leading = np.linalg.eigh(flat @ flat.T)[1][:, -1]
        image, course = (leading @ flat).reshape(self.maps.shape[1:]), basis @ leading
        colours = np.tensordot(self.place.image(image.shape), image, 2)
        strongest = colours[np.abs(colours).argmax()]
        colours = unit(colours * np.sign(strongest))
        return unit(image @ colours * np.sign(strongest)), course * np.sign(strongest), colours


def unit(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values) or 1)
