"""Where in the frame a cell looks."""

from typing import NamedTuple

import numpy as np


class Place(NamedTuple):
    """A round Gaussian, in pixels."""

    row: float
    column: float
    size: float

    def image(self, shape: tuple[int, ...]) -> np.ndarray:
        y, x = np.ogrid[: shape[0], : shape[1]]
        squares = ((y - self.row) ** 2 + (x - self.column) ** 2) / self.size**2
        return np.exp(-squares / 2, out=np.zeros_like(squares), where=squares < 30)

    def is_near(self, other: "Place", share: float) -> bool:
        """Whether its centre and its size are within this share of the other's size."""
        return bool(np.abs(np.subtract(self, other)).max() < share * other.size)


def size_of(covariance: np.ndarray) -> float:
    """An ellipse's standard deviation: the geometric mean over the sides along which it has any."""
    sides = np.diag(covariance) > 0
    return float(np.linalg.det(covariance[sides][:, sides]) ** (0.5 / max(1, int(sides.sum()))))
