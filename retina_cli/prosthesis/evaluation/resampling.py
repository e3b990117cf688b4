"""Moving pictures between grids in the visual field, with everything kept at its own degrees."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class PixelGrid(NamedTuple):
    """The edges of pixels in degrees, as (pixels + 1,), or (N, pixels + 1) for N grids."""

    x: np.ndarray
    y: np.ndarray
    """From the top down."""

    @classmethod
    def of_field(cls, field: np.ndarray, resolution: int) -> "PixelGrid":
        """Pixel centres run from end to end of a field, so it holds half of each outer pixel."""
        along = ((np.arange(resolution + 1) - 0.5) / (resolution - 1)).clip(0, 1)
        xmin, xmax, ymin, ymax = field
        return cls(xmin + along * (xmax - xmin), ymax - along * (ymax - ymin))

    @classmethod
    def square(cls, centres: np.ndarray, side: float, pixels: int) -> "PixelGrid":
        """Around one centre (2,), or each of (N, 2)."""
        along = np.linspace(-side / 2, side / 2, pixels + 1)
        return cls(centres[..., :1] + along, centres[..., 1:] - along)


def resample(pictures: Tensor, source: PixelGrid, target: PixelGrid) -> Tensor:
    """Each new pixel is the mean over its area. Whatever lies outside `source` is black."""
    rows, columns = _shares(-source.y, -target.y), _shares(source.x, target.x)
    return rows.to(pictures) @ pictures @ columns.to(pictures).mT


def _shares(source: np.ndarray, target: np.ndarray) -> Tensor:
    """(target pixels, source pixels): how much of each of the first each of the second covers."""
    within = target[..., :, None].clip(source[..., None, :-1], source[..., None, 1:])
    return torch.from_numpy(np.diff(within, axis=-2) / np.diff(target)[..., None])
