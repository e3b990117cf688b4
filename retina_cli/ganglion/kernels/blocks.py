"""The recurrent models' blocks of convolution, ELU, batch norm and pooling, a piece at a time.

The maps before pooling are most of a training step's memory. So a large batch is cut into pieces,
which share only the norms' statistics, and their maps are made again in the backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from retina_cli.ganglion.kernels.pooling import pool, pool_backward
from retina_cli.ganglion.kernels.winograd import convolve_windows

# A piece has about this many windows times pixels, and the first few pieces keep their maps.
PIXELS_A_PIECE, KEPT_PIECES = 640_000, 4

Convolve = Callable[..., Tensor]


def through_blocks(
    clips: Tensor, convolutions: Sequence[nn.Conv2d], norms: Sequence[nn.BatchNorm2d]
) -> Tensor:
    """Clips (N, T, H, W) to the last block's maps of every window, (windows, C, H', W')."""
    count, length, height, width = clips.shape
    windows = length - convolutions[0].in_channels + 1
    pieces: Sequence[Tensor] = clips.split(max(1, PIXELS_A_PIECE // (windows * height * width)))
    convolve: Convolve = convolve_windows
    affine: tuple[Tensor, ...] = ()
    kept = KEPT_PIECES if torch.is_grad_enabled() else 0
    for convolution, norm in zip(convolutions, norms, strict=True):
        sign = torch.where(norm.weight < 0, -1.0, 1.0)
        shared = (norm.training, convolution.bias, sign)
        pieces, sums = zip(
            *(
                _Block.apply(convolve, number < kept, *shared, piece, convolution.weight, *affine)
                for number, piece in enumerate(pieces)
            ),
            strict=True,
        )
        affine = _shift_and_scale(norm, sums, count * windows * height * width)
        convolve, height, width = _convolve_normed, height // 2, width // 2
    return _normed(torch.cat(list(pieces)), *affine)


def _shift_and_scale(norm: Any, sums: Sequence[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """What `norm` does to each channel. In training, it also learns from these `count` values."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        first, second = torch.stack(list(sums)).sum(dim=0) / count
        mean, variance = first.float(), (second - first**2).clamp(min=0).float()
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return norm.bias - mean * scale, scale


def _normed(pooled: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, pooled, scale).permute(0, 3, 1, 2)


def _convolve_normed(pooled: Tensor, weight: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    maps = functional.conv2d(_normed(pooled, shift, scale), weight, padding=1)
    return maps.permute(0, 2, 3, 1).unsqueeze(3).contiguous()


class _Block(torch.autograd.Function):
    """`pool` of `convolve(*inputs)`. Unless `keep`, the backward pass convolves again."""

    @staticmethod
    def forward(
        context: Any,
        convolve: Convolve,
        keep: bool,
        measure: bool,
        bias: Tensor,
        sign: Tensor,
        *inputs: Tensor,
    ) -> tuple[Tensor, Tensor]:
        context.save_for_backward(bias, sign, *inputs)
        context.convolve, context.kept = convolve, [_traced(convolve, inputs)] if keep else []
        maps = context.kept[0][0].detach() if keep else convolve(*inputs)
        return pool(maps, bias, sign, measure)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_pooled: Tensor, of_sums: Tensor) -> Any:
        bias, sign, *inputs = context.saved_tensors
        maps, leaves = context.kept.pop() if context.kept else _traced(context.convolve, inputs)
        of_bias = pool_backward(of_maps := maps.detach(), bias, sign, of_pooled, of_sums)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        found = iter(torch.autograd.grad(maps, wanted, of_maps))
        of_inputs = (next(found) if leaf.requires_grad else None for leaf in leaves)
        return None, None, None, of_bias, None, *of_inputs


@torch.enable_grad()
def _traced(convolve: Convolve, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The maps, in a graph of their own, and the inputs as that graph's leaves."""
    leaves = [each.detach().requires_grad_(each.requires_grad) for each in inputs]
    return convolve(*leaves), leaves
