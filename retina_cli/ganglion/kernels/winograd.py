"""A padded 3x3 convolution to 16 channels, over every window of a clip.

Winograd's F(4x4, 3x3) needs a quarter of the multiplications, and each frame's tiles are
transformed once for all the windows that hold the frame.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from retina_cli.core.simd import (
    NARROW,
    kernel,
    load,
    matrix,
    prange,
    product,
    scratch,
    store,
    thread_count,
    threaded,
)

Array = np.ndarray
CHANNELS = NARROW
TILE, PATCH = 4, 6
POINTS = PATCH * PATCH


def _evaluation(terms: int) -> Array:
    """Evaluates a polynomial at five points and infinity, along both axes of a tile."""
    along = np.vstack([np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(along, along)


FROM_PATCH = np.linalg.inv(_evaluation(PATCH)).T.astype(np.float32, order="C")
FROM_FILTER = torch.tensor(_evaluation(3), dtype=torch.float32)
TO_TILE = _evaluation(TILE).T.astype(np.float32, order="C").reshape(TILE, TILE, POINTS)


def convolve_windows(clips: Tensor, weight: Tensor) -> Tensor:
    """Clips (N, T, H, W) and `weight` (16, taps, 3, 3) to (N, H, W, windows, 16), with no bias."""
    _, length, height, width = clips.shape
    padding = (0, -length % NARROW, 1, 1 + -width % TILE, 1, 1 + -height % TILE)
    frames = functional.pad(clips.permute(0, 2, 3, 1), padding).contiguous()
    filters = (FROM_FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(POINTS, -1, CHANNELS)
    shape = (len(clips), height, width, (length - weight.shape[1] + 1) * CHANNELS)
    return _Convolution.apply(filters, frames, shape).unflatten(3, (-1, CHANNELS))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, filters: Tensor, frames: Tensor, shape: tuple[int, ...]) -> Tensor:
        out = frames.new_empty(shape)
        context.frames, context.filter_shape = frames, filters.shape
        _run(frames, filters.detach(), out, backward=False)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        by_thread = _run(
            context.frames, torch.zeros(context.filter_shape), upstream.contiguous(), backward=True
        )
        return torch.from_numpy(by_thread).sum(dim=0), None, None


def _run(frames: Tensor, filters: Tensor, maps: Tensor, backward: bool) -> Array:
    threads = thread_count(len(frames) * (frames.shape[1] // TILE))
    own_filters = scratch(threads, *filters.shape)
    own_filters[:] = filters.numpy()
    patches = scratch(threads, 2, POINTS, frames.shape[3])
    points = scratch(threads, POINTS, maps.shape[3])
    _tiles_threaded(frames.numpy(), own_filters, maps.numpy(), patches, points, backward)
    return own_filters


@kernel
def _tile_row(
    frames: Array,
    filters: Array,
    maps: Array,
    patches: Array,
    points: Array,
    top: int,
    backward: bool,
) -> None:
    patch, transformed = patches[0], patches[1]
    count, taps = maps.shape[2] // CHANNELS, filters.shape[1]
    rows = min(TILE, len(maps) - top)
    for left in range(0, maps.shape[1], TILE):
        right = min(left + TILE, maps.shape[1])
        for place in range(POINTS):
            for time in range(0, frames.shape[2], NARROW):
                pixel = (top + place // PATCH, left + place % PATCH, time)
                store(patch, (place, time), load(frames, pixel, NARROW))
        product(FROM_PATCH, patch, transformed, False)
        for y in range(rows if backward else 0):
            product(TO_TILE[y, : right - left].T, maps[top + y, left:right], points, y > 0)
        for point in range(POINTS):
            outputs = matrix(points[point], 0, (count, CHANNELS), (CHANNELS, 1))
            if backward:
                product(
                    matrix(transformed[point], 0, (taps, count), (1, 1)),
                    outputs,
                    filters[point],
                    True,
                )
            else:
                product(
                    matrix(transformed[point], 0, (count, taps), (1, 1)),
                    filters[point],
                    outputs,
                    False,
                )
        for y in range(0 if backward else rows):
            product(TO_TILE[y, : right - left], points, maps[top + y, left:right], False)


@threaded
def _tiles_threaded(
    frames: Array, filters: Array, maps: Array, patches: Array, points: Array, backward: bool
) -> None:
    rows = frames.shape[1] // TILE
    for thread in prange(len(filters)):
        for task in range(np.int64(thread), len(frames) * rows, len(filters)):
            clip, top = task // rows, task % rows * TILE
            _tile_row(
                frames[clip],
                filters[thread],
                maps[clip],
                patches[thread],
                points[thread],
                top,
                backward,
            )
