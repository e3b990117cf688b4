"""A two-dimensional Fourier transform of many small images, as small matrix products.

Places are counted from the image's centre. A cosine is then the same at two mirrored places and a
sine is opposite, so each needs only half of the image. Frequencies are 1/2, 3/2, and so on, which
spares the special cases of zero and Nyquist. The images lie along the last axis, and the kernel
takes a few of them at a time through both axes, so that they stay in the processor's cache.
"""

from functools import cache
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
    prange,
    scratch,
    shallow_product,
    store,
    thread_count,
    threaded,
)

Array = np.ndarray
Size = tuple[int, int]


def transform(values: Tensor, size: Size, extent: Size, inverse: bool = False) -> Tensor:
    """Images (*extent, N) to spectra (frequencies, 2, N), or if `inverse` spectra to images.

    The frequencies are enough for images of `size`. The inverse is the transpose, so it gives
    the images back multiplied by the count of frequencies.
    """
    count = values.shape[2]
    padded = functional.pad(values, (0, -count % NARROW)) if count % NARROW else values
    return _Transform.apply(padded, size, extent, inverse)[..., :count]


def _halved(length: int) -> int:
    return -(-length // 2)


@cache
def _waves(size: int, extent: int) -> Array:
    """Cosines and sines (2, frequencies, places), for the first half of `extent` places."""
    count, places = _halved(size), np.arange(_halved(extent)) - (extent - 1) / 2
    angles = np.outer(np.arange(count) + 0.5, places) * np.pi / count
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, size: Size, extent: Size, inverse: bool) -> Tensor:
        context.back = (size, extent, not inverse)
        down, across = map(_waves, size, extent, strict=True)
        count, longest = values.shape[2], _halved(max(size))
        # Each frequency down the image meets both signs of each one across it.
        frequencies = 2 * down.shape[1] * across.shape[1]
        out = values.new_empty(*(extent if inverse else (frequencies, 2)), count)
        given, threads = values.detach().contiguous(), thread_count(-(-count // LANES))
        images, spectra = (out, given) if inverse else (given, out)
        _transform_threaded(
            images.numpy(),
            spectra.view(down.shape[1], -1, 4, count).numpy(),
            down,
            across,
            scratch(threads, 2, down.shape[1], extent[1], LANES),
            scratch(threads, 3, 2, longest, LANES),
            inverse,
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return _Transform.apply(upstream, *context.back), None, None, None


@kernel
def _butterfly(first: Array, second: Array, total: Array, difference: Array, lanes: int) -> None:
    """The sum and the difference of two arrays (rows, lanes)."""
    for row in range(len(first)):
        for lane in range(0, lanes, NARROW):
            a, b = load(first, (row, lane), NARROW), load(second, (row, lane), NARROW)
            store(total, (row, lane), a + b)
            store(difference, (row, lane), a - b)


@kernel
def _along(line: Array, waves: Array, sums: Array, folded: Array, inverse: bool) -> None:
    """Between a `line` (places, lanes) and its `sums` (2, frequencies, LANES) with the waves."""
    places, lanes = waves.shape[2], line.shape[1]
    half, mirrored, even, odd = line[:places], line[::-1], folded[0, :places], folded[1]
    if inverse:
        for part in range(2):
            shallow_product(waves[part].T, sums[part], None, folded[part])
        _butterfly(even, odd, half, mirrored, lanes)
        return
    _butterfly(half, mirrored, even, odd, lanes)
    if len(line) % 2:  # The middle place is its own mirror image, and must count once.
        store(even, (places - 1, 0), load(even, (places - 1, 0), LANES) * 0.5)
    for part in range(2):
        shallow_product(waves[part], folded[part], None, sums[part])


@kernel
def _down(images: Array, waves: Array, half: Array, work: Array, inverse: bool) -> None:
    """Between images (H, W, lanes) and `half` (2, K, W, LANES)."""
    for x in range(images.shape[1]):
        _along(images[:, x], waves, half[:, :, x], work[2], inverse)


@kernel
def _across(spectra: Array, waves: Array, half: Array, work: Array, inverse: bool) -> None:
    """Between `half` and spectra (K, V, 4, lanes): real and imaginary at v, and then at -v."""
    count, lanes = spectra.shape[1], spectra.shape[3]
    cos_cos, cos_sin = work[0, 0, :count], work[0, 1, :count]
    sin_cos, sin_sin = work[1, 0, :count], work[1, 1, :count]
    for k in range(len(spectra)):
        row = spectra[k]
        if inverse:
            _butterfly(row[:, 2], row[:, 0], cos_cos, sin_sin, lanes)
            _butterfly(row[:, 1], row[:, 3], sin_cos, cos_sin, lanes)
        for part in range(2):
            _along(half[part, k], waves, work[part], work[2], inverse)
        if not inverse:
            _butterfly(cos_cos, sin_sin, row[:, 2], row[:, 0], lanes)
            _butterfly(sin_cos, cos_sin, row[:, 1], row[:, 3], lanes)


@threaded
def _transform_threaded(
    images: Array,
    spectra: Array,
    down: Array,
    across: Array,
    half: Array,
    work: Array,
    inverse: bool,
) -> None:
    for thread in prange(len(half)):
        for start in range(np.int64(thread) * LANES, images.shape[2], len(half) * LANES):
            lanes = slice(start, start + LANES)
            if inverse:
                _across(spectra[:, :, :, lanes], across, half[thread], work[thread], inverse)
            _down(images[:, :, lanes], down, half[thread], work[thread], inverse)
            if not inverse:
                _across(spectra[:, :, :, lanes], across, half[thread], work[thread], inverse)
