"""The filters that a network's first layer starts as, made from the cells' linear fits.

From random weights, a network spends most of its training on finding the time course.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Channel(NamedTuple):
    """A Gaussian blob, times a copy of the cells' typical time course."""

    size: float
    """The blob's standard deviation, in steps between neighbouring filters."""
    sign: int
    delay: int
    """In quarters of the time course's width at half height."""

    def blob(self, side: int, step: float) -> Tensor:
        """(side, side), of unit length. A `step` is in pixels."""
        offsets = (torch.arange(side) - (side - 1) / 2) / step
        blob = (-(offsets[:, None] ** 2 + offsets**2) / (2 * self.size**2)).exp()
        return blob / blob.norm()

    def course(self, typical: Tensor, further_delay: int = 0) -> Tensor:
        quarter = max(1.0, float((typical.abs() > typical.abs().max() / 2).sum()) / 4)
        taps = np.arange(len(typical))
        delayed = np.interp(taps + (self.delay + further_delay) * quarter, taps, typical.numpy())
        return torch.from_numpy(self.sign * delayed).float()


# A spread of sizes, signs and delays, with most near the cells' own. Further channels repeat them.
CHANNELS = (
    Channel(0.6, +1, 0),
    Channel(0.6, -1, 0),
    Channel(0.6, +1, 2),
    Channel(1.0, +1, -1),
    Channel(0.4, +1, 1),
    Channel(1.0, -1, 1),
    Channel(1.0, +1, 1),
    Channel(0.4, +1, 0),
    Channel(0.6, +1, 3),
    Channel(0.6, -1, 2),
    Channel(0.6, +1, -1),
    Channel(1.0, +1, 0),
)


def as_taps(courses: np.ndarray, count: int) -> np.ndarray:
    """Time courses (cells, lags) as a network applies them: `count` long, oldest frame first."""
    return np.pad(courses, ((0, 0), (0, count)))[:, count - 1 :: -1].copy()


def typical_course(courses: Tensor) -> Tensor:
    """The first principal axis of (cells, taps), with the sign that most of them have."""
    typical = torch.linalg.svd(courses, full_matrices=False).Vh[0]
    return typical if (courses @ typical).sum() >= 0 else -typical
