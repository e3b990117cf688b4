"""The part of a cell model that belongs to one session."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import Positive, Settings
from retina_cli.ganglion.data.windows import MAX_HISTORY, Window
from retina_cli.ganglion.kernels.ring import Ring
from retina_cli.ganglion.models.likelihoods import LIKELIHOODS, Loss

if TYPE_CHECKING:
    from retina_cli.ganglion.data.statistics import Statistics

DEFAULT_HISTORY = 40


class LinearShape(Settings):
    """The sizes of a session's linear-nonlinear fit."""

    lags: int = Field(ge=1)
    reaches: list[float]
    """How far each cell's filter extends from its centre, in pixels."""
    rank: int = Field(ge=1)
    knots: int = Field(ge=2)
    """The link bends at this many values of the drive, which are centred on zero."""
    knot_spacing: Positive
    bend_gain: Positive = 5.0
    """Bends are far larger than a filter's weights. Storing them smaller speeds their learning."""


class Session(Settings):
    """One recording's frames and cells, as far as a model's shape depends on them."""

    height: int = Field(ge=1)
    width: int = Field(ge=1)
    channels: int = Field(1, ge=1)
    cells: int = Field(ge=1)
    frame_rate: Positive
    """Bins a second."""
    history: int = Field(DEFAULT_HISTORY, ge=1)
    room: int = MAX_HISTORY
    """The longest history that its trials suit."""
    first_lag: int = Field(1, ge=0, le=1)
    loss: Loss = "poisson"
    signed: bool = False
    """Whether a response may be negative, as a trace's may."""
    centres: list[tuple[int, int]] = Field(default_factory=list)
    """For a local model: the row and column of each cell's receptive field."""
    sizes: list[float] = Field(default_factory=list)
    """And its standard deviation, in pixels."""
    typical_lags: int | None = None
    """How many bins a typical cell's filter lasts."""
    linear: LinearShape | None = None
    decay_bins: int = Field(0, ge=0)
    """The part of the history that goes to a trace's decay, which follows the nonlinearity."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """(H, W), or (H, W, channels) in colour."""
        return (self.height, self.width, self.channels)[: 3 if self.channels > 1 else 2]

    @property
    def frame_size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def window(self) -> Window:
        return Window(self.history, self.first_lag)


class Readout(nn.Module):
    """Scales a session's pixels and responses for the network. A model adds its cells' weights."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.likelihood = session, LIKELIHOODS[session.loss]
        self.pixel_range = nn.Buffer(torch.tensor([0.0, 255.0]))
        """Black and white."""
        self.pixel_shift = nn.Buffer(torch.zeros(()))
        self.pixel_scale = nn.Buffer(torch.full((), 255.0))
        self.rate_shift = nn.Buffer(torch.zeros(session.cells))
        self.rate_scale = nn.Buffer(torch.ones(session.cells))
        self.spike_count = nn.Buffer(torch.ones(()))
        """How many there are to train on, or would be for responses as noisy as these. The loss
        times this is the training data's negative log-likelihood, so it sets a prior's weight."""
        self.cell_weights = nn.Buffer(torch.ones(session.cells))
        """Each cell's spikes over the average cell's."""
        self.decays = nn.Buffer(torch.zeros(session.cells), persistent=session.decay_bins > 0)
        """The share of each trace's value that is left a bin later."""

    @property
    def device(self) -> torch.device:
        return self.pixel_shift.device

    def fit_scales(self, statistics: "Statistics", standardise: bool) -> None:
        black, white = statistics.levels
        self.pixel_range.copy_(torch.tensor([black, white]))
        self.pixel_shift.fill_(statistics.pixel_mean if standardise else black)
        self.pixel_scale.fill_(statistics.pixel_spread if standardise else white - black)
        spikes, known = self.likelihood.spikes_per_bin(statistics), statistics.known_bins
        self.spike_count.fill_(count := max(1.0, float(spikes @ known)))
        self.cell_weights.copy_(torch.from_numpy(spikes * known.sum() / count))
        # A cell that was silent in training gets a scale of zero, and is predicted to stay so.
        shift, scale = self.likelihood.scaling(statistics)
        self.rate_shift.copy_(torch.from_numpy(shift))
        self.rate_scale.copy_(torch.from_numpy(scale))

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.pixel_shift).div_(self.pixel_scale)

    def in_units(self, output: Tensor) -> Tensor:
        responses = output * self.rate_scale + self.rate_shift
        return responses if self.session.signed else responses.relu()

    def as_output(self, responses: Tensor) -> Tensor:
        return (responses - self.rate_shift) / self.rate_scale.where(self.rate_scale > 0, 1)

    def latest(self, clips: Tensor, history: int) -> Tensor:
        """Without the oldest frames, which a stage with this shorter history has no use for."""
        return clips[:, self.session.history - self.session.decay_bins - history :]

    def decayed(self, rates: Tensor) -> Tensor:
        """(N, T, cells) to (N, T - decay_bins, cells): the traces that these rates leave."""
        return along_time(rates, self._decay_weights()) if self.session.decay_bins else rates

    def finisher(self) -> Callable[[Tensor], Tensor]:
        """For a stream: a function from the next rates (1, cells) to the responses (cells,)."""
        if not self.session.decay_bins:
            return lambda rates: self.in_units(rates[0])
        weights = self._decay_weights().T.contiguous()
        past = Ring(len(weights), (self.session.cells,), self.device)
        return lambda rates: self.in_units((past.push(rates[0]) * weights).sum(dim=0))

    def innovations(self, traces: Tensor) -> Tensor:
        """What is new in each bin of (..., T, cells), scaled to keep the variance of noise."""
        if not self.session.decay_bins or self.session.loss != "gaussian" or traces.shape[-2] < 2:
            return traces
        new = traces[..., 1:, :] - self.decays * traces[..., :-1, :]
        return new / (1 - self.decays**2).sqrt()

    def _decay_weights(self) -> Tensor:
        """(cells, decay_bins + 1), oldest first, summing to one."""
        ages = torch.arange(self.session.decay_bins, -1, -1, device=self.device)
        return functional.normalize(self.decays[:, None] ** ages, p=1)


def along_time(traces: Tensor, taps: Tensor) -> Tensor:
    """Filter each of (N, T, count) by its own taps (count, length), which run oldest first."""
    # As an image one pixel high with channels last, which PyTorch convolves far faster.
    image = traces[:, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, taps[:, None, None], groups=len(taps))[:, :, 0].mT
