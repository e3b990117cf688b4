"""A decoded picture, and which of its values are black and white."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError

Levels = tuple[float, float]
"""The values of black and white."""

MASK: Levels = (0, 1)
MAX_PIXELS = 150_000_000
ROUNDING = 1e-3


class Picture(NamedTuple):
    values: np.ndarray
    """(H, W) or RGB (H, W, 3), upright. What is transparent is black."""
    ranges: tuple[Levels, ...]
    """The levels that the file allows, narrowest first. All of its values choose among them."""
    seconds: float | None = None
    """How long it is shown, if the file says."""


def check_size(pixels: int, name: object) -> None:
    if pixels > MAX_PIXELS:
        raise RetinaError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. Shrink it.")


def narrowest(ranges: Sequence[Levels], blocks: Iterable[np.ndarray]) -> Levels:
    """The first of `ranges` that holds all values, or else the last. Reads only what it must."""
    left, unread = list(ranges), iter(blocks)
    while len(left) > 1 and (block := next(unread, None)) is not None:
        low, high = float(block.min()), float(block.max())
        left = [each for each in left[:-1] if _holds(each, low, high)] + left[-1:]
    return left[0]


def _holds(levels: Levels, low: float, high: float) -> bool:
    return low >= levels[0] - ROUNDING and high <= levels[1] + ROUNDING


def array_levels(dtype: np.dtype, blocks: Iterable[np.ndarray]) -> Levels:
    """Floats lie in [0, 1]. Integers are a 0/1 mask, 8-bit, or 16-bit if their type is uint16."""
    if dtype.kind in "fb":
        return MASK
    return narrowest([MASK, (0, 65535 if dtype.name == "uint16" else 255)], blocks)


def to_unit_range(values: np.ndarray, levels: Levels, name: object) -> np.ndarray:
    (black, white), low, high = levels, float(values.min()), float(values.max())
    if not _holds(levels, low, high):
        raise RetinaError(
            f"{name} has {values.dtype} values from {low:g} to {high:g}. "
            f"Scale them to [{black:g}, {white:g}]."
        )
    return np.clip((values.astype(np.float32) - black) / np.float32(white - black), 0, 1)


def over_black(values: np.ndarray, opaque: float) -> np.ndarray:
    """(H, W, colours + alpha) without its alpha. What is transparent gives no light."""
    light = values[..., :-1] * (values[..., -1:] / np.float32(opaque))
    light = (light if values.dtype.kind == "f" else light.round()).astype(values.dtype)
    return light[..., 0] if light.shape[2] == 1 else light
