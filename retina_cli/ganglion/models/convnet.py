"""Deep Retina's convolutional network."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import Epochs
from retina_cli.ganglion.models.base import (
    PAPER,
    CellArchitecture,
    CellModel,
    Outputs,
    PaperOptions,
    RunLength,
    windows_of,
)
from retina_cli.ganglion.models.calibration import gains_and_offsets
from retina_cli.ganglion.models.likelihoods import LIKELIHOODS, PlainError
from retina_cli.ganglion.models.readout import Readout, Session

# Below this many windows, transforming the filters costs more than it saves.
FEWEST_FOR_TRANSFORMS = 8


class ConvNetArchitecture(CellArchitecture):
    of_readouts = ("sessions", "calibrated")

    layers: tuple[tuple[int, int], tuple[int, int]] = ((8, 15), (16, 11))
    """The channels and the kernel size of each convolution."""
    calibrated: bool = False
    """Whether each cell has a last gain and offset, which are set after each epoch."""


class ConvNetOptions(PaperOptions):
    epochs: Epochs = 6
    lr: Positive = 2e-3
    weight_decay: NotNegative = 0.3
    run: RunLength = 32

    def architecture(self, sessions: list[Session], seed: int) -> ConvNetArchitecture:
        as_published = isinstance(LIKELIHOODS[self.loss], PlainError)
        return ConvNetArchitecture(sessions=sessions, calibrated=not as_published)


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
    def __init__(self, session: Session, units: int, calibrated: bool) -> None:
        super().__init__(session)
        self.dense, self.norm = nn.Linear(units, session.cells), _norm(session.cells)
        self.gain = nn.Buffer(torch.ones(session.cells), persistent=calibrated)
        self.offset = nn.Buffer(torch.zeros(session.cells), persistent=calibrated)

    def rates(self, drive: Tensor) -> Tensor:
        drive = self.norm(drive)
        return functional.softplus(drive if self.training else self.gain * drive + self.offset)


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
        return DenseReadout(session, self.units, self.architecture.calibrated)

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
        return readout.rates(drive).view(-1, count, readout.session.cells)

    def tuned_output(self, output: Outputs, recorded: Tensor, on_training: Outputs) -> Tensor:
        if not self.architecture.calibrated:
            return output()
        readout = self.readout()
        readout.gain.fill_(1)
        readout.offset.zero_()
        training, drive = _before_softplus(on_training()), _before_softplus(output())
        readout.gain[:], readout.offset[:] = gains_and_offsets(
            training, drive, readout.as_output(recorded), is_trace=readout.session.signed
        )
        return functional.softplus(readout.gain * drive + readout.offset)


def _before_softplus(rates: Tensor) -> Tensor:
    rates = rates.clamp(min=torch.finfo().tiny)
    return rates + (-(-rates).expm1()).log()
