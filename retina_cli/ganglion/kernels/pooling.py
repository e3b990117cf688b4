"""Bias, ELU, the statistics of a batch norm, and 2x2 max-pooling in one pass.

ELU rises and the norm is affine, so pooling can come first: it picks the largest input or, where
the norm's weight is negative, the smallest. Only the norm's statistics need every value.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.simd import (
    NARROW,
    elu,
    if_greater,
    inlined,
    kernel,
    load,
    prange,
    store,
    threaded,
)

Array = np.ndarray
BIAS, SIGN, OF_SUM, OF_SQUARE = range(4)


def pool(maps: Tensor, bias: Tensor, sign: Tensor, measure: bool) -> tuple[Tensor, Tensor]:
    """Maps (N, H, W, windows, C) to their pooled ELU (N * windows, H // 2, W // 2, C).

    C is a multiple of 16, and `sign` is that of the norm's weight. The second result is (2, C): if
    `measure`, the sums of the whole ELU and of its square.
    """
    count, height, width, windows, channels = maps.shape
    pooled = maps.new_empty(count, windows, height // 2, width // 2, channels)
    sums = maps.new_zeros(count, height, 2, channels)
    constants = torch.stack([bias, sign])
    _forward_threaded(maps.numpy(), constants.numpy(), pooled.numpy(), sums.numpy(), measure)
    return pooled.flatten(0, 1), sums.sum(dim=(0, 1), dtype=torch.float64)


def pool_backward(
    maps: Tensor, bias: Tensor, sign: Tensor, of_pooled: Tensor, of_sums: Tensor
) -> Tensor:
    """Overwrite `maps` with their gradient, and return that of the bias."""
    count, height, _, windows, channels = maps.shape
    constants = torch.stack([bias, sign, *of_sums.float()])
    of_pooled = of_pooled.contiguous().unflatten(0, (count, windows))
    sums = maps.new_zeros(count, height, 2, channels)
    _backward_threaded(maps.numpy(), constants.numpy(), of_pooled.numpy(), sums.numpy())
    return sums.sum(dim=(0, 1, 2))


@inlined
def _highest(rows: Array, x: int, window: int, channel: int, sign: Any) -> Any:
    a = load(rows, (0, x, window, channel), NARROW) * sign
    b = load(rows, (0, x + 1, window, channel), NARROW) * sign
    c = load(rows, (1, x, window, channel), NARROW) * sign
    d = load(rows, (1, x + 1, window, channel), NARROW) * sign
    upper, lower = if_greater(a, b, a, b), if_greater(c, d, c, d)
    return if_greater(upper, lower, upper, lower)


@kernel
def _forward(
    rows: Array, constants: Array, pooled: Array, sums: Array, top: int, measure: bool
) -> None:
    """Two rows of the maps, or an odd last one, which is measured but not pooled."""
    height, width, windows, channels = rows.shape
    for channel in range(0, channels, NARROW):
        bias, sign = (
            load(constants, (BIAS, channel), NARROW),
            load(constants, (SIGN, channel), NARROW),
        )
        for y in range(height if measure else 0):
            total, squares = sign * 0, sign * 0
            for x in range(width):
                for window in range(windows):
                    value = elu(load(rows, (y, x, window, channel), NARROW) + bias)
                    total, squares = total + value, squares + value * value
            store(sums, (y, 0, channel), total)
            store(sums, (y, 1, channel), squares)
        for x in range(width // 2 if height == 2 else 0):
            for window in range(windows):
                value = elu(_highest(rows, 2 * x, window, channel, sign) * sign + bias)
                store(pooled, (window, top // 2, x, channel), value)


@kernel
def _backward(rows: Array, constants: Array, of_pooled: Array, sums: Array, top: int) -> None:
    height, width, windows, channels = rows.shape
    for channel in range(0, channels, NARROW):
        bias, sign = (
            load(constants, (BIAS, channel), NARROW),
            load(constants, (SIGN, channel), NARROW),
        )
        of_sum = load(constants, (OF_SUM, channel), NARROW)
        of_square = load(constants, (OF_SQUARE, channel), NARROW) * 2
        total = sign * 0
        for left in range(0, width, 2):
            for window in range(windows):
                best, unclaimed = sign, sign * 0
                if height == 2 and left + 1 < width:
                    best = _highest(rows, left, window, channel, sign)
                    unclaimed = load(of_pooled, (window, top // 2, left // 2, channel), NARROW)
                for corner in range(4):
                    place = (corner // 2, left + corner % 2, window, channel)
                    if place[0] < height and place[1] < width:
                        raw = load(rows, place, NARROW)
                        claimed = if_greater(best, raw * sign, 0.0, unclaimed)
                        unclaimed = unclaimed - claimed
                        value = elu(raw + bias)
                        slope = if_greater(value, 0.0, 1.0, value + 1)
                        gradient = slope * (claimed + of_sum + value * of_square)
                        store(rows, place, gradient)
                        total = total + gradient
        store(sums, (0, 0, channel), total)


@threaded
def _forward_threaded(
    maps: Array, constants: Array, pooled: Array, sums: Array, measure: bool
) -> None:
    pairs = (maps.shape[1] + 1) // 2
    for task in prange(len(maps) * pairs):
        item, top = np.int64(task) // pairs, np.int64(task) % pairs * 2
        _forward(maps[item, top : top + 2], constants, pooled[item], sums[item, top:], top, measure)


@threaded
def _backward_threaded(maps: Array, constants: Array, of_pooled: Array, sums: Array) -> None:
    pairs = (maps.shape[1] + 1) // 2
    for task in prange(len(maps) * pairs):
        item, top = np.int64(task) // pairs, np.int64(task) % pairs * 2
        _backward(maps[item, top : top + 2], constants, of_pooled[item], sums[item, top:], top)
