"""The Landolt C, in its standard proportions: gap and stroke are a fifth of the diameter."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from retina_cli.prosthesis.evaluation.resampling import PixelGrid, resample

DIRECTIONS = ("right", "up", "left", "down")
GAPS_ACROSS = 5
PIXELS_PER_GAP = 16


def logmar(gap_deg: float) -> float:
    """The logarithm of the gap in minutes of arc."""
    return float(np.log10(60 * gap_deg))


def draw(gap_deg: float, centres: np.ndarray, directions: np.ndarray, grid: PixelGrid) -> Tensor:
    """White on black, as (N, H, W) for centres (N, 2) in degrees and indices of `DIRECTIONS`."""
    letters = _letters()[directions]
    own = PixelGrid.square(centres, GAPS_ACROSS * gap_deg, letters.shape[-1])
    return resample(letters, own, grid).clamp(0, 1)


@cache
def _letters() -> Tensor:
    x = (np.arange(GAPS_ACROSS * PIXELS_PER_GAP) + 0.5) / PIXELS_PER_GAP - GAPS_ACROSS / 2
    y = x[:, None]
    ring = np.abs(np.hypot(x, y) - (GAPS_ACROSS - 1) / 2) <= 0.5
    letter = ring & ~((x > 0) & (np.abs(y) < 0.5))
    return torch.from_numpy(np.stack([np.rot90(letter, k) for k in range(len(DIRECTIONS))])).float()
