"""A model for ONNX: windows (N, history, H, W) of raw pixels to rates (N, cells)."""

import torch
from torch import Tensor, nn

from retina_cli.core.training.onnx import Exportable
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.runs import CellRun


class OneWindow(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, windows: Tensor) -> Tensor:
        return self.network(windows)[:, 0]


def exportable(run: CellRun) -> Exportable:
    model = TrainedModel(run)
    noise = torch.rand(
        5, model.history, *model.frame_shape, generator=torch.Generator().manual_seed(0)
    )
    windows = model.black + noise * (model.white - model.black)
    expected = model.network(windows)[:, 0].numpy()
    model.network.fast = False
    metadata = {
        "cells": model.cells,
        "units": run.facts.units,
        "pixel_range": [model.black, model.white],
    }
    return Exportable(OneWindow(model.network), windows, expected, ("windows", "rates"), metadata)
