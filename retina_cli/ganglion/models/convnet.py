"""Deep Retina's convolutional network (Appendix C; Maheswaranathan et al. 2023)."""

from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import PAPER, CellModel, CellOptions, Shape, windows_of

LAYERS = ((8, 15), (16, 11))
# Below this many windows, transforming the filters costs more than it saves.
FEWEST_FOR_TRANSFORMS = 8


def _norm(units: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(units, eps=1e-3, momentum=0.01)


class Layer(nn.Module):
    """A convolution, a batch norm for each unit, and ReLU. Units are ordered (H, W, channels)."""

    def __init__(self, inputs: int, channels: int, kernel: int, height: int, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, channels, kernel)
        self.norm = _norm(height * width * channels)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.convolution(images).permute(0, 2, 3, 1)
        return self.norm(maps.flatten(1)).relu().view(maps.shape).permute(0, 3, 1, 2)

    def finish(self, maps: Tensor) -> Tensor:
        """All but the convolution's weights, on (H, W, channels, batch)."""
        assert self.convolution.bias is not None
        maps = maps + self.convolution.bias[:, None]
        return self.norm(maps.view(1, -1, maps.shape[3])).relu_().view(maps.shape)


class ConvNet(CellModel):
    class Options(CellOptions):
        epochs: int | None = 6
        lr: float = Field(2e-3, gt=0)
        weight_decay: float = Field(0.3, ge=0)
        run: int = Field(32, ge=1, le=4096)

    paper: ClassVar = PAPER
    smallest_frame = 25
    usual_work = 3e9
    stretch = 64
    core: nn.ModuleList

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.core = nn.ModuleList()
        inputs, height, width = self.history, shape.height, shape.width
        for channels, kernel in LAYERS:
            height, width = height - kernel + 1, width - kernel + 1
            self.core.append(Layer(inputs, channels, kernel, height, width))
            inputs = channels
        self.readout = nn.Linear(inputs * height * width, shape.cells)
        self.norm = _norm(shape.cells)

    def scaled(self, clips: Tensor) -> Tensor:
        first: Any = self.core[0]
        second: Any = self.core[1]
        frames = self.normalised(clips)
        count = clips.shape[1] - self.history + 1
        if self.takes_fast_path(clips) and count >= FEWEST_FOR_TRANSFORMS:
            from retina_cli.ganglion.kernels import spectral

            maps = first.finish(spectral.convolve_windows(frames, first.convolution.weight))
            maps = second.finish(spectral.convolve(maps, second.convolution.weight))
            drive = (self.readout.weight @ maps.flatten(0, 2)).T + self.readout.bias
        else:
            maps = second(first(windows_of(frames, self.history)))
            drive = self.readout(maps.permute(0, 2, 3, 1).flatten(1))
        return functional.softplus(self.norm(drive)).view(-1, count, self.shape.cells)
