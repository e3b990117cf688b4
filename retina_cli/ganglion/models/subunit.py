"""Rectified subunits, pooled by each cell, then a small temporal network as gain control.

The subunits are a convolution in space and time that all cells share, computed only in the
tiles of the frame that some cell reads. Time is the last axis throughout, so that every stage
is a matrix product.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.devices import mixed_precision
from retina_cli.ganglion.models.base import CellModel, CellOptions, Ring, Shape
from retina_cli.ganglion.models.gain import GainControl
from retina_cli.ganglion.models.tiles import Tiles

if TYPE_CHECKING:
    from retina_cli.ganglion.survey import Fields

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
        self.spatial = nn.Parameter(0.16 / kernel * torch.randn(options.channels, kernel, kernel))
        self.temporal = nn.Parameter(torch.zeros(options.channels, taps))
        self.scale = nn.Buffer(torch.ones(options.channels, 1))
        self.threshold = nn.Parameter(torch.zeros(options.channels, 1, 1))
        self.mixing = nn.Parameter(
            0.3 * torch.randn(options.features, options.channels * options.maps)
        )
        self.gain_control = GainControl(options.features, options.hidden, memory)
        with torch.no_grad():
            self.mixing[0] = 0


class Subunit(CellModel):
    class Options(CellOptions):
        epochs: int | None = 8
        batch_size: int = Field(480, ge=2, le=1 << 16)
        run: int = Field(120, ge=1, le=4096)
        lr: float = Field(0.016, gt=0)
        max_gradient_norm: float | None = Field(2.0, gt=0)
        channels: int = Field(16, ge=2, le=256)
        maps: int = Field(2, ge=1, le=16)
        """Pooling maps for each cell."""
        features: int = Field(8, ge=1, le=256)
        hidden: int = Field(24, ge=1, le=256)
        reach: float = Field(3.5, gt=0)
        """A map's radius, in units of the receptive field's size."""
        prior: float = Field(25.0, ge=0)
        """The penalty's weight, against the log-likelihood of all training spikes."""

    needs_fields = True
    usual_work = 4e10
    stretch = 120
    core: Core

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.taps = self.lags(shape, options)
        self.tiles = Tiles(shape, options.reach)
        self.core = Core(self.tiles.kernel, self.taps, self.history - self.taps, options)
        cells, pooled = shape.cells, options.channels * options.maps
        self.maps = nn.Parameter(torch.zeros(cells, options.maps, self.tiles.near.shape[1]))
        self.mixing = nn.Parameter(0.2 * torch.randn(cells, options.features, pooled))
        self.feature_scale = nn.Buffer(torch.ones(()))
        self.character = nn.Parameter(torch.zeros(GainControl.TRAITS, options.hidden, cells, 1))
        self.bias, self.ceiling = (nn.Parameter(torch.zeros(cells, 1, 1)) for _ in range(2))

    @staticmethod
    def lags(shape: Shape, options: Any) -> int:
        return max(1, min(round(FILTER_SECONDS * shape.frame_rate), round(0.75 * options.history)))

    def scaled(self, clips: Tensor) -> Tensor:
        with mixed_precision(clips, self.training and self.fast):
            activity = (self._filtered(clips) + self.core.threshold.to(_precision(clips))).relu_()
            features = self._pool(
                activity.view(len(activity), len(self.tiles), -1), *self._readout()
            )
            return self._respond(features.unflatten(2, (clips.shape[0], -1)))

    def _filtered(self, clips: Tensor) -> Tensor:
        """(channels, subunits * clips, T - taps + 1)."""
        pixels = self.normalised(clips.flatten(2).flatten(0, 1).T.contiguous()).to(
            _precision(clips)
        )
        spatial = self.tiles.matrix(self.core.spatial) @ self.tiles.patches(pixels)
        length = clips.shape[1]
        count = length - self.taps + 1
        # Padding the filter by one more than a row holds shifts it along by one in each row.
        padded = functional.pad(self.core.temporal * self.core.scale, (0, count))
        banded = padded.repeat(1, count)[:, : count * length].view(-1, count, length)
        return spatial.view(len(banded), -1, length) @ banded.mT

    def _readout(self) -> tuple[Tensor, Tensor, Tensor]:
        """The maps over all subunits, their mean output, and each cell's mixing of them."""
        maps = self.tiles.spread(self.maps).flatten(0, 1)
        mixing = (self.mixing + self.core.mixing) * self.feature_scale
        return maps, MEAN_ACTIVITY * maps.sum(dim=1, keepdim=True), mixing

    def _pool(self, activity: Tensor, maps: Tensor, resting: Tensor, mixing: Tensor) -> Tensor:
        """(channels, subunits, T) to (cells, features, T)."""
        pooled = torch.bmm(maps.to(activity.dtype).expand(len(activity), -1, -1), activity)
        pooled = (pooled - resting.to(pooled.dtype)).unflatten(1, (len(mixing), -1))
        return mixing @ pooled.transpose(0, 1).flatten(1, 2)

    def _respond(self, features: Tensor) -> Tensor:
        """(cells, features, clips, T) to (clips, T - memory, cells)."""
        drive = features[:, 0, :, self.history - self.taps :].float() + self.core.gain_control(
            features, self.character
        )
        rates = HIGHEST_RATE * self.ceiling.exp() * (drive + self.bias - 4.6).sigmoid()
        return rates.permute(1, 2, 0)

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
            spread = self._filtered(clips).flatten(1).std(dim=1, keepdim=True)
            self.core.scale.div_(spread.clamp(min=1e-6).nan_to_num(1))
        maps = self.tiles.sample(torch.from_numpy(fields.maps)).clamp(min=0)
        self.maps.copy_(0.18 * functional.normalize(maps, dim=1)[:, None])
        self.maps[:, 0] *= 3
        # Each cell's first feature starts as the subunit channel whose time course is nearest.
        likeness = (
            torch.from_numpy(fields.courses).to(clips.device)
            @ functional.normalize(self.core.temporal, dim=1).T
        )
        self.mixing[:, 0] = (
            functional.one_hot(likeness.argmax(dim=1) * self.options.maps, self.mixing.shape[2])
            - self.core.mixing[0]
        )
        # Neighbouring subunits agree in a natural movie, and their sum is then far larger.
        activity = self._filtered(clips).relu().view(self.options.channels, len(self.tiles), -1)
        spread = self._pool(activity, *self._readout())[:, 0].std(dim=1).median()
        self.feature_scale.copy_((0.5 / spread).clamp(max=1).nan_to_num(1))

    def _start_core(self, courses: Tensor) -> None:
        typical = torch.linalg.svd(courses, full_matrices=False).Vh[0]
        typical *= 1 if (courses @ typical).sum() >= 0 else -1
        width = max(1.0, float((typical.abs() > typical.abs().max() / 2).sum()) / 4)
        lags = np.arange(self.taps)
        offsets = (
            torch.arange(self.tiles.kernel) - (self.tiles.kernel - 1) / 2
        ) / self.tiles.stride
        for channel, (spatial, temporal) in enumerate(
            zip(self.core.spatial, self.core.temporal, strict=True)
        ):
            size, sign, delay = STARTS[channel % len(STARTS)]
            blob = (-(offsets[:, None] ** 2 + offsets**2) / (2 * size**2)).exp()
            spatial += (blob / blob.norm()).to(spatial.device)
            temporal.copy_(
                torch.from_numpy(sign * np.interp(lags + delay * width, lags, typical.numpy()))
            )

    def streamer(self) -> Callable[[Tensor], Tensor]:
        """Each frame is filtered once, and each stage keeps just the past that it needs."""
        spatial, readout = self.tiles.matrix(self.core.spatial), self._readout()
        temporal = (self.core.temporal * self.core.scale)[:, None]
        filtered = Ring(self.taps, (self.options.channels, len(self.tiles)), spatial.device)
        features = Ring(self.history - self.taps + 1, self.mixing.shape[:2], spatial.device)

        def step(frame: Tensor) -> Tensor:
            patches = self.tiles.patches(self.normalised(frame.flatten()))
            recent = filtered.push((spatial @ patches).view(len(temporal), -1))
            activity = torch.baddbmm(self.core.threshold, temporal, recent.transpose(0, 1)).relu_()
            past = features.push(self._pool(activity.mT, *readout)[..., 0])
            return (
                self._respond(past.permute(1, 2, 0)[:, :, None])[0, 0] * self.rate_scale
                + self.rate_shift
            )

        return step


def _precision(like: Tensor) -> torch.dtype:
    kind = like.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
