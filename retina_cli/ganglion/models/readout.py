"""The part of a cell model that belongs to one session."""

from typing import TYPE_CHECKING

import torch
from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.settings import Positive, Settings
from retina_cli.ganglion.data.windows import Window
from retina_cli.ganglion.models.likelihoods import LIKELIHOODS, Loss

if TYPE_CHECKING:
    from retina_cli.ganglion.data.statistics import Statistics

DEFAULT_HISTORY, MAX_HISTORY = 40, 1000


class Session(Settings):
    """One recording's frames and cells, as far as a model's shape depends on them."""

    height: int = Field(ge=1)
    width: int = Field(ge=1)
    channels: int = Field(1, ge=1)
    cells: int = Field(ge=1)
    frame_rate: Positive
    """Bins a second."""
    history: int = Field(DEFAULT_HISTORY, ge=1)
    first_lag: int = Field(1, ge=0, le=1)
    loss: Loss = "poisson"
    signed: bool = False
    """Whether a response may be negative, as a trace's may."""
    centres: list[tuple[int, int]] = Field(default_factory=list)
    """For a local model: the row and column of each cell's receptive field."""
    sizes: list[float] = Field(default_factory=list)
    """And its standard deviation, in pixels."""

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
