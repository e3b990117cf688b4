"""Rectified subunits, pooled by each cell, then a small temporal network as gain control.

The subunits are a convolution in space and time that all cells share, computed only at the
points of a grid that some cell reads.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.kernels.subunit import Weights, frame_pooler, pool_clips
from retina_cli.ganglion.models.base import CellModel, CellOptions, Shape
from retina_cli.ganglion.models.subunit.gain_control import GainControl
from retina_cli.ganglion.models.subunit.grid import Grid

if TYPE_CHECKING:
    from retina_cli.ganglion.data.sta import Fields

FILTER_SECONDS = 0.53
# How channels start: size in grid steps, sign, and delay in units of the time course's width.
STARTS = (
    (0.6, 1, 0),
    (0.6, -1, 0),
    (0.6, 1, 2),
    (1, 1, -1),
    (0.4, 1, 1),
    (1, -1, 1),
    (1, 1, 1),
    (0.4, 1, 0),
    (0.6, 1, 3),
    (0.6, -1, 2),
    (0.6, 1, -1),
    (1, 1, 0),
)
MEAN_ACTIVITY = 0.35
HIGHEST_RATE = 50.0


class Core(nn.Module):
    """What does not depend on which cells were recorded."""

    def __init__(self, kernel: int, taps: int, memory: int, options: Any) -> None:
        super().__init__()
        parts = (options.channels, options.rank)
        self.spatial = nn.Parameter(0.16 / kernel * torch.randn(*parts, kernel, kernel))
        self.temporal = nn.Parameter(torch.zeros(*parts, taps))
        self.scale = nn.Buffer(torch.ones(options.channels, 1, 1))
        self.threshold = nn.Parameter(torch.zeros(options.channels, 1))
        self.mixing = nn.Parameter(
            0.3 * torch.randn(options.features, options.channels * options.maps)
        )
        self.gain_control = GainControl(options.features, options.hidden, memory)
        with torch.no_grad():
            self.mixing[0] = 0


class Subunit(CellModel):
    class Options(CellOptions):
        epochs: int | None = 6
        batch_size: int = Field(480, ge=2, le=1 << 16)
        run: int = Field(120, ge=1, le=4096)
        lr: float = Field(0.016, gt=0)
        max_gradient_norm: float | None = Field(2.0, gt=0)
        channels: int = Field(16, ge=16, le=256, multiple_of=16)
        rank: int = Field(2, ge=1, le=8)
        """How many products of a map and a time course make up each channel's filter."""
        maps: int = Field(3, ge=1, le=16)
        """Pooling maps for each cell."""
        features: int = Field(8, ge=1, le=256)
        hidden: int = Field(24, ge=1, le=256)
        reach: float = Field(3.5, gt=0)
        """A map's radius, in units of the receptive field's size."""
        prior: float = Field(32.0, ge=0)
        """The penalty's weight, against the log-likelihood of all training spikes."""

    needs_fields = True
    usual_work = 1.3e8
    stretch = 120
    core: Core

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.taps = self.lags(shape, options)
        self.grid = Grid(shape, options.reach)
        self.core = Core(self.grid.kernel, self.taps, self.history - self.taps, options)
        cells, pooled = shape.cells, options.channels * options.maps
        self.maps = nn.Parameter(torch.zeros(len(self.grid.cell), options.maps))
        self.mixing = nn.Parameter(0.2 * torch.randn(cells, options.features, pooled))
        self.feature_scale = nn.Buffer(torch.ones(()))
        self.character = nn.Parameter(torch.zeros(GainControl.TRAITS, options.hidden, cells, 1))
        self.bias, self.ceiling = (nn.Parameter(torch.zeros(cells, 1, 1)) for _ in range(2))

    @classmethod
    def quick_windows(cls, shape: Shape) -> float:
        """The work lies where the cells look, so a larger frame adds little."""
        return cls.usual_work / (8 + shape.cells + shape.height * shape.width / 600)

    @staticmethod
    def lags(shape: Shape, options: Any) -> int:
        return max(1, min(round(FILTER_SECONDS * shape.frame_rate), round(0.75 * options.history)))

    def scaled(self, clips: Tensor) -> Tensor:
        features = self._mixer()(self._pooled(clips))
        change = self.core.gain_control(features, self.character)
        return self._rates(features[:, :, self.history - self.taps :, 0] + change).permute(1, 2, 0)

    def _weights(self) -> Weights:
        spatial, temporal = self.core.spatial.flatten(2), self.core.temporal * self.core.scale
        maps = self.maps.expand(len(spatial), -1, -1)
        return Weights(spatial, temporal, self.core.threshold, maps)

    def _filtered(self, clips: Tensor) -> Tensor:
        """(clips, channels, T - taps + 1, subunits)."""
        frames = self.normalised(clips.flatten(0, 1))
        spatial = self.grid.convolve(frames, self.core.spatial.flatten(0, 1))
        temporal = self._weights().temporal[..., None]
        by_clip = spatial.unflatten(0, clips.shape[:2]).transpose(1, 2)
        return functional.conv2d(by_clip, temporal, groups=len(temporal))

    def _pooled(self, clips: Tensor) -> Tensor:
        """(cells, clips, T - taps + 1, maps, channels)."""
        if self.takes_fast_path(clips):
            shift, scale = self.pixel_shift.item(), self.pixel_scale.item()
            return pool_clips(clips.flatten(2), shift, scale, self.grid, self._weights())
        activity = (self._filtered(clips) + self.core.threshold[..., None]).relu()
        return torch.einsum("nkts,scm->cntmk", activity, self.grid.spread(self.maps))

    def _mixer(self) -> Callable[[Tensor], Tensor]:
        """A function from (cells, ..., maps, channels) to (cells, ..., features)."""
        mixing = ((self.mixing + self.core.mixing) * self.feature_scale).mT
        resting = MEAN_ACTIVITY * self.grid.totals(self.maps).repeat_interleave(
            self.options.channels, 1
        )
        shift = -resting[:, None] @ mixing

        def mix(pooled: Tensor) -> Tensor:
            rows = pooled.reshape(len(mixing), -1, mixing.shape[1])
            return torch.baddbmm(shift, rows, mixing).view(*pooled.shape[:-2], -1)

        return mix

    def _rates(self, drive: Tensor) -> Tensor:
        return HIGHEST_RATE * self.ceiling.exp() * (drive + self.bias - 4.6).sigmoid()

    def penalty(self) -> Tensor:
        filters = self.core.spatial.square().sum() + self.core.temporal.square().sum()
        total = self.maps.abs().sum() + 5 * filters + 0.3 * self.mixing.square().sum()
        return self.options.prior * total / self.spikes

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Filters and maps hold many small weights, so they take smaller steps."""
        fine = [self.core.spatial, self.core.temporal, self.maps]
        groups = super().parameter_groups()
        for group in groups:
            group["params"] = [weight for weight in group["params"] if weight not in set(fine)]
        return [*groups, {"params": fine, "lr": self.options.lr / 2}]

    @torch.no_grad()
    def start_from(self, fields: "Fields", clips: Tensor) -> None:
        if self.core.spatial.requires_grad:
            self._start_core(torch.from_numpy(fields.courses))
            spread = torch.stack([self._filtered(clip[None]).var(dim=(0, 2, 3)) for clip in clips])
            self.core.scale.div_(
                spread.mean(dim=0).sqrt().clamp(min=1e-6).nan_to_num(1)[:, None, None]
            )
        self.maps.copy_(
            0.18 * self.grid.sample(torch.from_numpy(fields.maps).clamp(min=0))[:, None]
        )
        self.maps[:, 0] *= 3
        # Each cell's first feature starts as the subunit channel whose time course is nearest.
        courses = functional.normalize(self.core.temporal[:, 0], dim=1)
        nearest = (torch.from_numpy(fields.courses).to(clips.device) @ courses.T).argmax(dim=1)
        self.mixing[:, 0] = functional.one_hot(nearest, self.mixing.shape[2]) - self.core.mixing[0]
        # Neighbouring subunits agree in a natural movie, and their sum is then far larger.
        spread = self._mixer()(self._pooled(clips))[..., 0].std(dim=(1, 2)).median()
        self.feature_scale.copy_((0.5 / spread).clamp(max=1).nan_to_num(1))

    def _start_core(self, courses: Tensor) -> None:
        typical = torch.linalg.svd(courses, full_matrices=False).Vh[0]
        typical *= 1 if (courses @ typical).sum() >= 0 else -1
        width = max(1.0, float((typical.abs() > typical.abs().max() / 2).sum()) / 4)
        lags = np.arange(self.taps)
        offsets = (torch.arange(self.grid.kernel) - (self.grid.kernel - 1) / 2) / self.grid.stride
        for channel, (spatial, temporal) in enumerate(
            zip(self.core.spatial, self.core.temporal, strict=True)
        ):
            size, sign, delay = STARTS[channel % len(STARTS)]
            blob = (-(offsets[:, None] ** 2 + offsets**2) / (2 * size**2)).exp()
            spatial[0] += (blob / blob.norm()).to(spatial.device)
            for part, course in enumerate(temporal):
                late = (delay + 2 * part) * width
                course.copy_(torch.from_numpy(sign * np.interp(lags + late, lags, typical.numpy())))
                course /= 1 + part

    def streamer(self) -> Callable[[Tensor], Tensor]:
        """Each frame is filtered once, and each stage keeps just the past that it needs."""
        if not self.takes_fast_path(self.pixel_shift):
            return super().streamer()
        pool, mix = frame_pooler(self.grid, self._weights()), self._mixer()
        control = self.core.gain_control.streamer(self.character)

        def step(frame: Tensor) -> Tensor:
            features = mix(pool(self.normalised(frame.flatten())))
            drive = features[:, 0] + control(features)
            return self.in_units(self._rates(drive[:, None, None]).flatten())

        return step
