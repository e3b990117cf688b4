"""The convolutional encoder that the LSTM, LTC and CfC share, and their multi-scale form."""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import PAPER, CellModel, CellOptions, Shape, windows_of

CHANNELS = (16, 32, 64, 16)
PAPERS_HIDDEN = {9: 16, 14: 24, 27: 32}


class RecurrentOptions(CellOptions):
    epochs: int | None = 5
    lr: float = Field(3e-3, gt=0)
    head_lr: float | None = Field(1e-2, gt=0)
    weight_decay: float = Field(0.1, ge=0)
    latent: int = Field(32, ge=1, le=4096)
    hidden: int | None = Field(None, ge=1, le=16_384)
    subsequences: int = Field(1, ge=1)
    """M of Appendix H. With `overlap` W, each has N frames, and history = M N - (M - 1) W."""
    overlap: int = Field(0, ge=0)

    @property
    def subsequence_length(self) -> int:
        return (self.history + (self.subsequences - 1) * self.overlap) // self.subsequences

    @model_validator(mode="after")
    def _tiles_history(self) -> Self:
        count, length = self.subsequences, self.subsequence_length
        if count * length - (count - 1) * self.overlap != self.history or self.overlap >= length:
            raise ValueError(
                f"{count} subsequences with overlap {self.overlap} do not tile a history of "
                f"{self.history}. It must be M x N - (M - 1) x overlap, with overlap below N."
            )
        return self


class FrameEncoder(nn.Module):
    """Four blocks of convolution, ELU, batch norm and pooling, then a dense layer (Figure 7)."""

    def __init__(self, shape: Shape, frames: int, latent: int, last_norm: bool) -> None:
        super().__init__()
        self.frames = frames
        sizes = list(zip((frames, *CHANNELS), CHANNELS, strict=False))
        self.convolutions = nn.ModuleList(nn.Conv2d(*size, 3, padding=1) for size in sizes)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in CHANNELS)
        self.dense = nn.Linear(CHANNELS[-1] * (shape.height // 16) * (shape.width // 16), latent)
        self.last_norm = nn.BatchNorm1d(latent) if last_norm else nn.Identity()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, clips: Tensor, fast: bool) -> Tensor:
        """Clips (N, T, H, W) to (windows, latent)."""
        maps = self._fused(clips) if fast else self._plain(clips)
        return self.last_norm(self.dense(maps.flatten(1)).tanh())

    def _plain(self, clips: Tensor) -> Tensor:
        maps = windows_of(clips, self.frames)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            maps = functional.max_pool2d(norm(functional.elu(convolution(maps))), 2)
        return maps

    def _fused(self, clips: Tensor) -> Tensor:
        from retina_cli.ganglion.kernels.pooling import elu_norm_pool
        from retina_cli.ganglion.kernels.winograd import convolve_windows

        maps = clips
        layers: Any = zip(self.convolutions, self.norms, strict=True)
        for convolution, norm in layers:
            if maps is clips:
                maps = convolve_windows(clips, convolution.weight)
            else:
                maps = functional.conv2d(maps, convolution.weight, padding=1).permute(0, 2, 3, 1)[
                    :, :, :, None
                ]
            maps = elu_norm_pool(maps, convolution.bias, norm).permute(0, 3, 1, 2)
        return maps


class Recurrent(CellModel):
    """The encoder, then a recurrent head over the subsequences. No state passes between windows."""

    Options = RecurrentOptions
    paper: ClassVar = PAPER
    smallest_frame = 16
    usual_work = 4e9
    log_rate_gain: ClassVar[float] = 1.0
    core: FrameEncoder

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.core = FrameEncoder(
            shape, options.subsequence_length, options.latent, options.subsequences == 1
        )
        spare = min(max(7, shape.cells), 48)
        self.hidden: int = options.hidden or PAPERS_HIDDEN.get(shape.cells, shape.cells + spare)

    def head(self, sequences: Tensor, fast: bool) -> Tensor:
        """(windows, subsequences, latent) to (windows, cells)."""
        raise NotImplementedError

    def scaled(self, clips: Tensor) -> Tensor:
        frames, length = self.normalised(clips), self.core.frames
        count = clips.shape[1] - self.history + 1
        starts = [
            turn * (length - self.options.overlap) for turn in range(self.options.subsequences)
        ]
        parts = torch.cat([frames[:, start : start + length + count - 1] for start in starts])
        fast = self.takes_fast_path(clips)
        latent = self.core(parts, fast).unflatten(0, (len(starts), -1))
        out = self.head(latent.transpose(0, 1), fast).view(-1, count, self.shape.cells)
        # The Poisson loss needs positive rates. Under the others, ReLU comes at inference only.
        return (
            (self.log_rate_gain * out).clamp(max=8).exp() if self.options.loss == "poisson" else out
        )
