"""Large convolutions as products of Fourier transforms.

Images are (H, W, channels, batch). With the batch last, a transform is two matrix products and
nothing is ever transposed. A spectrum is (frequencies, 2, channels, batch): real, then imaginary.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from retina_cli.core.simd import NARROW, kernel, matrix, prange, product, threaded
from retina_cli.ganglion.kernels.fourier import Size, transform

Array = np.ndarray


def convolve(images: Tensor, weight: Tensor) -> Tensor:
    """Unpadded `conv2d` with `weight` (outputs, channels, K, K)."""
    size = (images.shape[0], images.shape[1])
    mixed = _mixers(weight, size) @ _transform(images, size).flatten(1, 2)
    return _restore(mixed, size, weight)


def convolve_windows(clips: Tensor, weight: Tensor) -> Tensor:
    """`convolve` on every window of clips (N, T, H, W). Each frame is transformed once."""
    size, count = (clips.shape[2], clips.shape[3]), clips.shape[1] - weight.shape[1] + 1
    lanes, taps = (-(-length // NARROW) * NARROW for length in (count, weight.shape[1]))
    frames = functional.pad(clips.permute(2, 3, 0, 1), (0, lanes + taps - clips.shape[1]))
    mixed = _SlidingProduct.apply(_mixers(weight, size), _transform(frames, size), lanes)
    return _restore(mixed[..., :count].flatten(2), size, weight)


def _transform(images: Tensor, size: Size) -> Tensor:
    extent = (images.shape[0], images.shape[1])
    return transform(images.flatten(2), size, extent).reshape(-1, 2, *images.shape[2:])


def _restore(spectrum: Tensor, size: Size, weight: Tensor) -> Tensor:
    valid = (size[0] - weight.shape[2] + 1, size[1] - weight.shape[3] + 1)
    images = transform(spectrum.reshape(len(spectrum), 2, -1), size, valid, inverse=True)
    return images.unflatten(2, (len(weight), -1))


def _mixers(weight: Tensor, size: Size) -> Tensor:
    """For each frequency, multiplying by the filters' conjugate as a real matrix."""
    if torch.is_grad_enabled():
        return _new_mixers(weight, size)
    return _remembered_mixers(weight.detach().numpy().tobytes(), weight.shape, size)


# A movie is predicted in many batches, all with the same two layers.
@lru_cache(2)
def _remembered_mixers(weight: bytes, shape: torch.Size, size: Size) -> Tensor:
    return _new_mixers(torch.tensor(np.frombuffer(weight, np.float32)).view(shape), size)


def _new_mixers(weight: Tensor, size: Size) -> Tensor:
    spectrum = _transform(weight.permute(2, 3, 0, 1), size)
    real, imaginary = (spectrum / len(spectrum)).unbind(1)
    return torch.cat([torch.cat([real, imaginary], 2), torch.cat([-imaginary, real], 2)], 1)


class _SlidingProduct(torch.autograd.Function):
    """Mixers (F, rows, 2 * taps) times each window of spectra (F, 2, N, T): (F, rows, N, lanes)."""

    @staticmethod
    def forward(context: Any, mixers: Tensor, spectra: Tensor, lanes: int) -> Tensor:
        out = mixers.new_empty(*mixers.shape[:2], spectra.shape[2], lanes)
        _slide_threaded(
            mixers.detach().unflatten(2, (2, -1)).numpy(), spectra.numpy(), out.numpy(), False
        )
        context.spectra, context.taps = spectra, mixers.shape[2] // 2
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        out = upstream.new_empty(
            *upstream.shape[:2], 2, context.spectra.shape[3] - upstream.shape[3]
        )
        _slide_threaded(out.numpy(), context.spectra.numpy(), upstream.contiguous().numpy(), True)
        return out[..., : context.taps].flatten(2), None, None


@kernel
def _slide(mixer: Array, spectra: Array, out: Array, backward: bool) -> None:
    taps, lanes = mixer.shape[2], out.shape[2]
    for part in range(2):
        for clip in range(spectra.shape[1]):
            windows = matrix(spectra[part, clip], 0, (max(taps, lanes), max(taps, lanes)), (1, 1))
            if backward:
                product(out[:, clip], windows, mixer[:, part], clip > 0)
            else:
                product(mixer[:, part], windows, out[:, clip], part > 0)


@threaded
def _slide_threaded(mixers: Array, spectra: Array, out: Array, backward: bool) -> None:
    for frequency in prange(len(mixers)):
        _slide(mixers[frequency], spectra[frequency], out[frequency], backward)
