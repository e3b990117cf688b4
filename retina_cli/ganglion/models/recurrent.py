"""The convolutional encoder that the LSTM, LTC and CfC share, and their multi-scale form."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import Epochs
from retina_cli.ganglion.models.base import (
    PAPER,
    CellArchitecture,
    CellModel,
    PaperOptions,
    windows_of,
)
from retina_cli.ganglion.models.first_filters import CHANNELS, as_taps, typical_course
from retina_cli.ganglion.models.linear import LOWEST_RATE, LinearPath
from retina_cli.ganglion.models.readout import Readout, Session

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# The state's width for the paper's three numbers of cells.
PAPERS_HIDDEN = {9: 16, 14: 24, 27: 32}
# For any other number it is twice the cells, with at least and at most this many units to spare.
FEWEST_SPARE, MOST_SPARE = 7, 48
# A rate is capped at e to this power times the cell's mean, which keeps a wild step finite.
HIGHEST_LOG_RATE = 8
# The first filters start as blobs for a step of this many pixels, and keep this share of their
# random weights, so that no two are the same.
BLOB_STEP, RANDOM_SHARE = 1.5, 0.1


class RecurrentArchitecture(CellArchitecture):
    of_readouts = ("sessions", "hidden", "wiring_seed", "log_rate_gain")

    channels: tuple[int, ...] = (16, 32, 64, 16)
    """Of each block of the encoder."""
    hidden: int
    wiring_seed: int
    """Left alone, ncps would give every run the same wiring."""
    log_rate_gain: float
    """Under the Poisson loss, the head's output times this is the log of the rate."""


class RecurrentOptions(PaperOptions):
    log_rate_gain: ClassVar[float] = 1.0

    epochs: Epochs = 5
    lr: Positive = 3e-3
    head_lr: Positive | None = 1e-2
    weight_decay: NotNegative = 0.1
    latent: int = Field(32, ge=1, le=4096)
    """The width of the encoder's output."""
    hidden: int | None = Field(None, ge=1, le=16_384)
    """The width of the recurrent state. By default it follows the number of cells."""
    subsequences: int = Field(1, ge=1)
    """M of Appendix H. With `overlap` W, each has N frames, and history = M N - (M - 1) W."""
    overlap: int = Field(0, ge=0)
    linear_path: bool = True
    """The network learns a factor on each cell's linear-nonlinear fit, not the whole response."""

    def linear_options(self) -> dict[str, Any] | None:
        window = {"history": self.history, "first_lag": self.first_lag}
        return window if self.linear_path else None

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

    def check_used(self) -> None:
        if self.overlap and self.subsequences == 1:
            raise UsageError("--overlap has no effect without --subsequences.")

    def architecture(self, sessions: list[Session], seed: int) -> RecurrentArchitecture:
        cells = max(session.cells for session in sessions)
        usual = PAPERS_HIDDEN.get(cells, cells + min(max(FEWEST_SPARE, cells), MOST_SPARE))
        return RecurrentArchitecture(
            sessions=sessions,
            hidden=self.hidden or usual,
            wiring_seed=seed % 2**32,
            log_rate_gain=self.log_rate_gain,
        )


class FrameEncoder(nn.Module):
    """Four blocks of convolution, ELU, batch norm and pooling, then a dense layer (Figure 7)."""

    def __init__(self, options: RecurrentOptions, architecture: RecurrentArchitecture) -> None:
        super().__init__()
        self.frames, channels = options.subsequence_length, architecture.channels
        sizes = list(zip((self.frames, *channels), channels, strict=False))
        self.convolutions = nn.ModuleList(nn.Conv2d(*size, 3, padding=1) for size in sizes)
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, channels))
        height, width = (side >> len(channels) for side in architecture.shared_frame_shape())
        self.dense = nn.Linear(channels[-1] * height * width, options.latent)
        # The multi-scale variant has no last norm.
        self.last_norm = (
            nn.BatchNorm1d(options.latent) if options.subsequences == 1 else nn.Identity()
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, clips: Tensor, fast: bool) -> Tensor:
        """Clips (N, T, H, W) to (windows, latent)."""
        # The kernels share work between a clip's windows, and a stream has only one.
        pays = self.training or clips.shape[1] > self.frames
        maps = self._fused(clips) if fast and pays else self._plain(clips)
        return self.last_norm(self.dense(maps.flatten(1)).tanh())

    def _plain(self, clips: Tensor) -> Tensor:
        maps = windows_of(clips, self.frames)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            maps = functional.max_pool2d(norm(functional.elu(convolution(maps))), 2)
        return maps

    def _fused(self, clips: Tensor) -> Tensor:
        from retina_cli.ganglion.kernels.blocks import through_blocks

        layers: Any = (self.convolutions, self.norms)
        return through_blocks(clips, *layers)


class RecurrentHead(Readout):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.linear = LinearPath(session) if session.linear else None
        if self.linear:
            self.influence = nn.Parameter(torch.zeros(session.cells))
            """Scales the network's say in each cell's rate. Training starts at the linear fit."""

    @abstractmethod
    def forward(self, sequences: Tensor, fast: bool) -> Tensor:
        """(windows, subsequences, latent) to (windows, cells)."""


class Recurrent(CellModel[RecurrentHead]):
    """The encoder, then a recurrent head over the subsequences. No state passes between windows."""

    Options: ClassVar[type[RecurrentOptions]] = RecurrentOptions
    Architecture = RecurrentArchitecture
    paper: ClassVar = PAPER | {"linear_path": False}
    inherited = (*CellModel.inherited, "latent", "subsequences", "overlap")
    smallest_frame = 16
    quick_work = 4e9
    options: RecurrentOptions
    architecture: RecurrentArchitecture
    core: FrameEncoder

    def build_core(self) -> FrameEncoder:
        self.starts_fitted = self.options.linear_path
        return FrameEncoder(self.options, self.architecture)

    @torch.no_grad()
    def start_core(self, fits: Sequence["LinearFit"], clips: Sequence[Tensor]) -> None:
        courses = (np.array([cell.filter.separated()[1] for cell in fit.cells]) for fit in fits)
        taps = np.concatenate([as_taps(each, self.core.frames) for each in courses])
        typical = typical_course(torch.from_numpy(taps))
        filters: Any = self.core.convolutions[0].weight
        for weights, channel in zip(filters, cycle(CHANNELS)):
            course = functional.normalize(channel.course(typical), dim=0)
            start = course[:, None, None] * channel.blob(weights.shape[-1], BLOB_STEP)
            weights.mul_(RANDOM_SHARE).add_(start.to(weights.device))

    def start_from(self, fit: "LinearFit", clips: Tensor, session: int = 0) -> None:
        head = self.readout(session)
        assert head.linear
        head.linear.take(fit, head)

    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        head, length = self.readout(session), self.core.frames
        frames, count = head.normalised(clips), clips.shape[1] - self.options.history + 1
        step = length - self.options.overlap
        starts = range(0, self.options.subsequences * step, step)
        parts = [frames[:, start : start + length + count - 1] for start in starts]
        joined = torch.cat(parts) if len(parts) > 1 else frames
        fast = self.takes_fast_path(clips)
        latent = self.core(joined, fast).unflatten(0, (len(starts), -1))
        out = head(latent.transpose(0, 1), fast).view(-1, count, head.session.cells)
        if linear := head.linear:
            drive = linear.drive(head.latest(frames, linear.shape.lags).flatten(2))
            fitted = head.decayed(linear.link(drive)).clamp(min=LOWEST_RATE)
            # The fit chose its priors by evidence, and gradient steps would only undo them.
            fitted = fitted.detach() if self.training else fitted
            return fitted * self._positive(head.influence * out)
        # Under the paper's losses, ReLU comes at inference only.
        return self._positive(out) if head.likelihood.needs_positive_rates else out

    def _positive(self, out: Tensor) -> Tensor:
        return (self.architecture.log_rate_gain * out).clamp(max=HIGHEST_LOG_RATE).exp()
