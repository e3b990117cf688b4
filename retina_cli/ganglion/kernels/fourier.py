"""A two-dimensional Fourier transform of many small images, as two matrix products.

`down` (2 * K, H) takes real columns to K complex ones, and `across` (2 * V, 2 * W) transforms each
of the K rows. The images lie along the last axis. The kernel does both products on a few of them at
a time, so that what lies between the two stays in the processor's cache. Frequencies v and -v share
a cosine and a sine, so it needs only half of `across`: its `waves`.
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
        length, width, count = len(across) // 2, across.shape[1] // 2, values.shape[2]
        sides = (down.shape[1], width) if transposed else (len(down) // 2, len(across))
        out, threads = values.new_empty(*sides, count), thread_count(-(-count // LANES))
        images, spectra = (out, values) if transposed else (values, out)
        cosines, sines = across[::2].split(width, dim=1)
        waves = torch.cat([cosines[: length // 2 + 1], sines[length // 2 + 1 :]])
        _transform_threaded(
            *(each.detach().contiguous().numpy() for each in (images, spectra, down, waves)),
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
def _down(images: Array, down: Array, half: Array, line: Array, transposed: bool) -> None:
    """Between images (H, W, lanes) and `half` (2 * K, W, LANES)."""
    height, width, lanes = images.shape
    for x in range(width):
        column = matrix(half, x * LANES, (len(half), lanes), (width * LANES, 1))
        if transposed:
            product(down.T, column, images[:, x], False)
            continue
        # Rows that lie a power of two apart would evict each other from the cache.
        for y in range(height):
            for lane in range(0, lanes, NARROW):
                store(line, (y, lane), load(images, (y, x, lane), NARROW))
        product(down, matrix(line, 0, (height, lanes), (LANES, 1)), column, False)


@kernel
def _across(spectra: Array, waves: Array, half: Array, line: Array, transposed: bool) -> None:
    """Between `half` and spectra (K, 2 * V, lanes)."""
    (length, width), lanes = waves.shape, spectra.shape[2]
    for k in range(len(spectra)):
        if transposed:
            _combine(spectra[k], line)
        for part in range(2):
            row = matrix(half, (2 * k + part) * width * LANES, (width, lanes), (LANES, 1))
            sums = matrix(line, part * LANES, (length, lanes), (2 * LANES, 1))
            if transposed:
                product(waves.T, sums, row, False)
            else:
                product(waves, row, sums, False)
        if not transposed:
            _separate(line, spectra[k])


@kernel
def _separate(sums: Array, spectrum: Array) -> None:
    """From sums with a cosine, at v, and with a sine, at -v, to both of those frequencies."""
    for v in range(0, len(spectrum) // 2 + 1, 2):
        u = -v % len(spectrum)
        for lane in range(0, spectrum.shape[1], NARROW):
            real, imaginary = load(sums, (v, lane), NARROW), load(sums, (v + 1, lane), NARROW)
            paired = np.float32(u != v)
            of_real = load(sums, (u, lane), NARROW) * paired
            of_imaginary = load(sums, (u + 1, lane), NARROW) * paired
            store(spectrum, (v, lane), real - of_imaginary)
            store(spectrum, (v + 1, lane), imaginary + of_real)
            store(spectrum, (u, lane), real + of_imaginary)
            store(spectrum, (u + 1, lane), imaginary - of_real)


@kernel
def _combine(spectrum: Array, sums: Array) -> None:
    """The transpose of `_separate`."""
    for v in range(0, len(spectrum) // 2 + 1, 2):
        u = -v % len(spectrum)
        for lane in range(0, spectrum.shape[1], NARROW):
            real, imaginary = (
                load(spectrum, (v, lane), NARROW),
                load(spectrum, (v + 1, lane), NARROW),
            )
            paired = np.float32(u != v)
            other_real = load(spectrum, (u, lane), NARROW) * paired
            other_imaginary = load(spectrum, (u + 1, lane), NARROW) * paired
            store(sums, (u, lane), imaginary - other_imaginary)
            store(sums, (u + 1, lane), other_real - real)
            store(sums, (v, lane), real + other_real)
            store(sums, (v + 1, lane), imaginary + other_imaginary)


@threaded
def _transform_threaded(
    images: Array,
    spectra: Array,
    down: Array,
    waves: Array,
    half: Array,
    line: Array,
    transposed: bool,
) -> None:
    for thread in prange(len(half)):
        for start in range(np.int64(thread) * LANES, images.shape[2], len(half) * LANES):
            lanes = slice(start, start + LANES)
            if transposed:
                _across(spectra[:, :, lanes], waves, half[thread], line[thread], transposed)
            _down(images[:, :, lanes], down, half[thread], line[thread], transposed)
            if not transposed:
                _across(spectra[:, :, lanes], waves, half[thread], line[thread], transposed)
