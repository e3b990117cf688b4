"""A model for ONNX: windows (N, history, H, W[, channels]) of raw pixels to rates (N, cells)."""

import torch
from torch import Tensor, nn

from retina_cli.core.training.onnx import Exportable
from retina_cli.ganglion.data.levels import EIGHT_BITS, Levels
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.runs import CellRun


class OneWindow(nn.Module):
    """A graph cannot raise an error, so a window that is plainly on another scale gives NaN."""

    def __init__(self, network: nn.Module, levels: Levels) -> None:
        super().__init__()
        self.network, self.levels = network, levels

    def forward(self, windows: Tensor) -> Tensor:
        pixels, (lowest, highest) = windows.flatten(1), self.levels.tolerated()
        low, high = pixels.amin(dim=1, keepdim=True), pixels.amax(dim=1, keepdim=True)
        foreign = (low < lowest) | (high > highest)
        if self.levels.black >= 0:
            foreign = foreign | ((low < 0) & (high < -2 * low))  # Contrast, about zero.
        if self.levels.white >= EIGHT_BITS.white:
            foreign = foreign | ((high > 0) & (high <= 1))
        return self.network(windows)[:, 0].masked_fill(foreign, torch.nan)


def exportable(run: CellRun) -> Exportable:
    model, random = TrainedModel(run), torch.Generator().manual_seed(0)
    (black, white), data = model.levels, model.session.identity
    windows = black + (white - black) * torch.rand(
        5, model.history, *model.frame_shape, generator=random
    )
    expected = model.network(windows)[:, 0].numpy()
    model.network.fast = False
    metadata = {
        "cells": model.cells,
        "units": data.units,
        "pixel_range": [black, white],
        "pixel_um": data.pixel_um,
        "frame_rate": data.frame_rate,
        "bins_per_frame": data.bins_per_frame,
        "first_lag": model.first_lag,
    }
    network = OneWindow(model.network, model.levels)
    return Exportable(network, windows, expected, ("windows", "rates"), metadata)
