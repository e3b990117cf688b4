"""A two-dimensional Fourier transform of many small images, as two matrix products.

`down` (2 * K, H) takes real columns to K complex ones, and `across` (2 * V, 2 * W) transforms each
of the K rows. The images lie along the last axis. The kernel does both products on a few of them at
a time, so that what lies between the two stays in the processor's cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from retina_cli.core.simd import (
    LANES,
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


def transform(values: Tensor, down: Tensor, across: Tensor, transposed: bool = False) -> Tensor:
    """Images (H, W, N) to spectra (K, 2 * V, N), or if `transposed` spectra to images."""
    count = values.shape[2]
    padded = functional.pad(values, (0, -count % NARROW)) if count % NARROW else values
    return _Transform.apply(padded, down, across, transposed)[..., :count]


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, down: Tensor, across: Tensor, transposed: bool
    ) -> Tensor:
        context.back = (down, across, not transposed)
        width, count = across.shape[1] // 2, values.shape[2]
        sides = (down.shape[1], width) if transposed else (len(down) // 2, len(across))
        out, threads = values.new_empty(*sides, count), thread_count(-(-count // LANES))
        first, second = (across.T, down.T) if transposed else (down, across)
        _transform_threaded(
            *(each.detach().contiguous().numpy() for each in (values, first, second, out)),
            scratch(threads, len(down), width, LANES),
            scratch(threads, max(down.shape[1], len(across)), LANES),
            transposed,
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return _Transform.apply(upstream, *context.back), None, None, None


@kernel
def _transform(
    values: Array,
    first: Array,
    second: Array,
    out: Array,
    half: Array,
    line: Array,
    start: int,
    transposed: bool,
) -> None:
    """The images from `start` on that fit the lanes. `half` is (2 * K, W, LANES)."""
    height, width, _ = half.shape
    lanes, depth = min(LANES, values.shape[2] - start), first.shape[1]
    for stage in range(2):
        is_across = transposed == (stage == 0)
        for index in range(height // 2 if is_across else width):
            if is_across:
                between = matrix(half, 2 * index * width * LANES, (2 * width, lanes), (LANES, 1))
                outer = (values[index] if stage == 0 else out[index])[:, start : start + lanes]
            else:
                between = matrix(half, index * LANES, (height, lanes), (width * LANES, 1))
                outer = (values[:, index] if stage == 0 else out[:, index])[
                    :, start : start + lanes
                ]
            if stage == 0:
                # Rows that lie a power of two apart would evict each other from the cache.
                for row in range(depth):
                    for lane in range(0, lanes, NARROW):
                        store(line, (row, lane), load(outer, (row, lane), NARROW))
                product(first, matrix(line, 0, (depth, lanes), (LANES, 1)), between, False)
            else:
                product(second, between, outer, False)


@threaded
def _transform_threaded(
    values: Array,
    first: Array,
    second: Array,
    out: Array,
    half: Array,
    line: Array,
    transposed: bool,
) -> None:
    for thread in prange(len(half)):
        for start in range(np.int64(thread) * LANES, values.shape[2], len(half) * LANES):
            _transform(values, first, second, out, half[thread], line[thread], start, transposed)
