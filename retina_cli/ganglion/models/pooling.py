"""Bias, ELU, batch norm and 2x2 max-pooling in one pass over channels-last maps.

ELU rises and the norm is affine, so pooling can come first: it picks the largest input or, where
the norm's weight is negative, the smallest. Only the norm's statistics need every value.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from retina_cli.core.simd import NARROW, elu, if_greater, inlined, kernel, load, store, threaded

Array = np.ndarray
BIAS, SIGN, OF_MEAN, OF_SQUARE = range(4)


def elu_norm_pool(maps: Tensor, bias: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """(N, H, W, C) to (N, H // 2, W // 2, C), for C a multiple of 16."""
    mean: Any = norm.running_mean
    variance: Any = norm.running_var
    sign = torch.where(norm.weight < 0, -1.0, 1.0)
    pooled, moments = _Pool.apply(maps.contiguous(), bias, sign, norm.training)
    if norm.training:
        count = maps.numel() // maps.shape[3]
        batch = torch.stack([moments[0], (moments[1] - moments[0] ** 2).clamp(min=0)]).float()
        with torch.no_grad():
            mean.lerp_(batch[0], norm.momentum)
            variance.lerp_(batch[1] * count / (count - 1), norm.momentum)
        mean, variance = batch
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.addcmul(norm.bias - mean * scale, pooled, scale)


class _Pool(torch.autograd.Function):
    """Gives the pooled ELU and, if `measure`, the mean and mean square of the whole ELU."""

    @staticmethod
    def forward(context: Any, maps: Tensor, bias: Tensor, sign: Tensor, measure: bool) -> Any:
        count, height, width, channels = maps.shape
        pooled, sums = maps.new_empty(count, height // 2, width // 2, channels), maps.new_zeros(count, 2, channels)
        context.maps, context.constants = maps.detach(), torch.stack([bias.detach(), sign])
        _forward_threaded(context.maps.numpy(), context.constants.numpy(), pooled.numpy(), sums.numpy(), measure)
        return pooled, sums.double().mean(dim=0) / (height * width)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_pooled: Tensor, of_moments: Tensor) -> Any:
        maps = context.maps
        constants = torch.cat([context.constants, of_moments.float() * maps.shape[3] / maps.numel()])
        out, sums = torch.empty_like(maps), maps.new_empty(len(maps), maps.shape[3])
        _backward_threaded(maps.numpy(), constants.numpy(), of_pooled.contiguous().numpy(), out.numpy(), sums.numpy())
        return out, sums.sum(dim=0), None, None


@inlined
def _highest(image: Array, y: int, x: int, channel: int, sign: Any) -> Any:
    a, b = load(image, (y, x, channel), NARROW) * sign, load(image, (y, x + 1, channel), NARROW) * sign
    c, d = load(image, (y + 1, x, channel), NARROW) * sign, load(image, (y + 1, x + 1, channel), NARROW) * sign
    upper, lower = if_greater(a, b, a, b), if_greater(c, d, c, d)
    return if_greater(upper, lower, upper, lower)


@kernel
def _forward(image: Array, constants: Array, pooled: Array, sums: Array, measure: bool) -> None:
    for channel in range(0, image.shape[2], NARROW):
        bias, sign = load(constants, (BIAS, channel), NARROW), load(constants, (SIGN, channel), NARROW)
        for y in range(pooled.shape[0]):
            for x in range(pooled.shape[1]):
                store(pooled, (y, x, channel), elu(_highest(image, 2 * y, 2 * x, channel, sign) * sign + bias))
        for y in range(image.shape[0] if measure else 0):
            total, squares = sign * 0, sign * 0
            for x in range(image.shape[1]):
                value = elu(load(image, (y, x, channel), NARROW) + bias)
                total, squares = total + value, squares + value * value
            store(sums, (0, channel), load(sums, (0, channel), NARROW) + total)
            store(sums, (1, channel), load(sums, (1, channel), NARROW) + squares)


@kernel
def _backward(image: Array, constants: Array, of_pooled: Array, out: Array, sums: Array) -> None:
    height, width, channels = image.shape
    for channel in range(0, channels, NARROW):
        bias, sign = load(constants, (BIAS, channel), NARROW), load(constants, (SIGN, channel), NARROW)
        of_mean, of_square = load(constants, (OF_MEAN, channel), NARROW), load(constants, (OF_SQUARE, channel), NARROW)
        total = sign * 0
        for top in range(0, height, 2):
            for left in range(0, width, 2):
                best, unclaimed = sign, sign * 0  # An odd last row or column is not pooled.
                if top + 1 < height and left + 1 < width:
                    best = _highest(image, top, left, channel, sign)
                    unclaimed = load(of_pooled, (top // 2, left // 2, channel), NARROW)
                for corner in range(4):
                    y, x = top + corner // 2, left + corner % 2
                    if y < height and x < width:
                        raw = load(image, (y, x, channel), NARROW)
                        claimed = if_greater(best, raw * sign, 0.0, unclaimed)
                        unclaimed = unclaimed - claimed
                        value = elu(raw + bias)
                        slope = if_greater(value, 0.0, 1.0, value + 1)
                        gradient = slope * (claimed + of_mean + 2 * value * of_square)
                        store(out, (y, x, channel), gradient)
                        total = total + gradient
        store(sums, (channel,), total)


@threaded
def _forward_threaded(maps: Array, constants: Array, pooled: Array, sums: Array, measure: bool) -> None:
    for item in prange(len(maps)):
        _forward(maps[item], constants, pooled[item], sums[item], measure)


@threaded
def _backward_threaded(maps: Array, constants: Array, of_pooled: Array, out: Array, sums: Array) -> None:
    for item in prange(len(maps)):
        _backward(maps[item], constants, of_pooled[item], out[item], sums[item])
