"""The scoreboard as large tensor operations, which suits a GPU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from retina_cli.prosthesis.phosphenes.layout import Layout

VALUES_AT_ONCE = 1 << 25


class DenseScoreboard(nn.Module):
    """Stimuli (N, electrodes) to percepts (N, pixels).

    A matrix too large to keep is made a strip of pixels at a time, and again for the gradient.
    """

    def __init__(self, layout: Layout, pixel_microns: np.ndarray, rho: float) -> None:
        super().__init__()
        centre = layout.microns.mean(axis=0)  # float32 is finest near zero.
        electrodes, pixels = (
            torch.from_numpy((microns - centre) / rho).float()
            for microns in (layout.microns, pixel_microns)
        )
        self.electrodes = nn.Buffer(electrodes, persistent=False)
        self.pixels = nn.Buffer(pixels, persistent=False)
        self.alive = nn.Buffer(torch.tensor(layout.alive), persistent=False)
        self.strip = max(1, VALUES_AT_ONCE // len(layout))
        whole = self._gaussians(pixels) if len(pixels) <= self.strip else torch.empty(0)
        self.matrix = nn.Buffer(whole, persistent=False)

    def forward(self, stimuli: Tensor) -> Tensor:
        with torch.autocast(stimuli.device.type, enabled=False):
            if len(self.matrix):
                return stimuli @ self.matrix
            strips = [
                checkpoint(self._strip, stimuli, pixels, use_reentrant=False)
                for pixels in self.pixels.split(self.strip)
            ]
            return torch.cat(strips, dim=1)

    def _strip(self, stimuli: Tensor, pixels: Tensor) -> Tensor:
        return stimuli @ self._gaussians(pixels)

    def _gaussians(self, pixels: Tensor) -> Tensor:
        x, y = (self.electrodes[:, axis, None] - pixels[:, axis] for axis in range(2))
        return x.square_().addcmul_(y, y).mul_(-0.5).exp_().mul_(self.alive[:, None])
