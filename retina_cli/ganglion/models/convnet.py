"""Deep Retina's convolutional network."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import Epochs
from retina_cli.ganglion.models.base import (
    PAPER,
    CellArchitecture,
    CellModel,
    PaperOptions,
    RunLength,
    windows_of,
)
from retina_cli.ganglion.models.readout import Readout, Session

# Below this many windows, transforming the filters costs more than it saves.
FEWEST_FOR_TRANSFORMS = 8


class ConvNetArchitecture(CellArchitecture):
    layers: tuple[tuple[int, int], tuple[int, int]] = ((8, 15), (16, 11))
    """The channels and the kernel size of each convolution."""


class ConvNetOptions(PaperOptions):
    epochs: Epochs = 6
    lr: Positive = 2e-3
    weight_decay: NotNegative = 0.3
    run: RunLength = 32

    def architecture(self, sessions: list[Session], seed: int) -> ConvNetArchitecture:
        return ConvNetArchitecture(sessions=sessions)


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
        bias, norm = self.convolution.bias[:, None], self.norm
        if norm.training:
            return norm((maps + bias).view(1, -1, maps.shape[3])).relu_().view(maps.shape)
        # With fixed statistics, the bias and the norm take one pass over the maps.
        by_unit: list[Any] = [norm.weight, norm.bias, norm.running_mean, norm.running_var]
        weight, shift, mean, variance = (each.view(*maps.shape[:3], 1) for each in by_unit)
        scale = weight * (variance + norm.eps).rsqrt()
        return (shift + (bias - mean) * scale).addcmul(maps, scale).relu_()


class DenseReadout(Readout):
    def __init__(self, session: Session, units: int) -> None:
        super().__init__(session)
        self.dense, self.norm = nn.Linear(units, session.cells), _norm(session.cells)


class ConvNet(CellModel[DenseReadout]):
    """Two large convolutions over a window's frames, a dense layer to the cells, and softplus.

    References:
        Maheswaranathan et al. (2023), "Interpreting the retinal neural code for natural scenes:
        From computations to neurons".
        Dobek et al. (2025), "Modeling Retinal Ganglion Cells with Neural Differential Equations",
        Appendix C.
    """

    Options, Architecture = ConvNetOptions, ConvNetArchitecture
    paper: ClassVar = PAPER
    smallest_frame = 25
    quick_work = 3e9
    windows_per_clip = 64
    options: ConvNetOptions
    architecture: ConvNetArchitecture
    core: nn.ModuleList

    def build_core(self) -> nn.ModuleList:
        core = nn.ModuleList()
        inputs, (height, width) = self.options.history, self.architecture.shared_frame_shape()
        for channels, kernel in self.architecture.layers:
            height, width = height - kernel + 1, width - kernel + 1
            core.append(Layer(inputs, channels, kernel, height, width))
            inputs = channels
        self.units = inputs * height * width
        return core

    def build_readout(self, session: Session) -> DenseReadout:
        return DenseReadout(session, self.units)

    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        first: Any = self.core[0]
        second: Any = self.core[1]
        readout = self.readout(session)
        frames, count = readout.normalised(clips), clips.shape[1] - self.options.history + 1
        if self.takes_fast_path(clips) and count >= FEWEST_FOR_TRANSFORMS:
            from retina_cli.ganglion.kernels import spectral

            maps = first.finish(spectral.convolve_windows(frames, first.convolution.weight))
            maps = second.finish(spectral.convolve(maps, second.convolution.weight))
            drive = (readout.dense.weight @ maps.flatten(0, 2)).T + readout.dense.bias
        else:
            maps = second(first(windows_of(frames, self.options.history)))
            drive = readout.dense(maps.permute(0, 2, 3, 1).flatten(1))
        return functional.softplus(readout.norm(drive)).view(-1, count, readout.session.cells)
