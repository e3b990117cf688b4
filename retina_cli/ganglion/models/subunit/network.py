"""The subunit model's weights: the core that all cells share, and each session's readout."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.kernels.subunit import Weights
from retina_cli.ganglion.models.linear import LinearPath
from retina_cli.ganglion.models.readout import Readout, Session
from retina_cli.ganglion.models.subunit.gain_control import GainControl
from retina_cli.ganglion.models.subunit.grid import Grid
from retina_cli.ganglion.models.subunit.options import SubunitArchitecture, SubunitOptions

# The random start that tells channels, features and cells apart: the length of a spatial filter's
# noise, and the spread of the shared and of each cell's own mixing weights.
FILTER_NOISE, SHARED_MIXING_NOISE, OWN_MIXING_NOISE = 0.16, 0.3, 0.2


class SubunitCore(nn.Module):
    """What does not depend on which cells were recorded."""

    def __init__(self, options: SubunitOptions, architecture: SubunitArchitecture) -> None:
        super().__init__()
        parts, kernel = (options.channels, options.rank), architecture.kernel
        colours, timing = architecture.sessions[0].channels, architecture.timing
        noise = FILTER_NOISE / (kernel * colours**0.5)
        self.spatial = nn.Parameter(noise * torch.randn(*parts, kernel, kernel, colours))
        self.temporal = nn.Parameter(torch.zeros(*parts, timing.taps))
        self.scale = nn.Buffer(torch.ones(options.channels, 1, 1))
        """Gives each channel unit variance on the movie that it starts on."""
        self.threshold = nn.Parameter(torch.zeros(options.channels, 1))
        pooled = options.channels * options.maps
        self.mixing = nn.Parameter(SHARED_MIXING_NOISE * torch.randn(options.features, pooled))
        self.gain_control = GainControl(
            options.features, options.hidden, timing.gain_taps, len(timing.dilations)
        )
        with torch.no_grad():
            self.mixing[0] = 0  # The first feature drives the cell directly, so it is its own.


class SubunitReadout(Readout):
    """Where each cell pools the subunits, how it mixes them, and its output nonlinearity."""

    def __init__(
        self, session: Session, options: SubunitOptions, architecture: SubunitArchitecture
    ) -> None:
        super().__init__(session)
        self.architecture, self.grid = architecture, Grid(session, architecture, options.reach)
        self.timing = architecture.timing.at(session.frame_rate)
        resampling = torch.from_numpy(architecture.timing.resampling(self.timing))
        self.resampling = nn.Buffer(resampling, persistent=False)
        """From the core's taps to this session's."""
        cells, pooled = session.cells, options.channels * options.maps
        self.maps = nn.Parameter(torch.zeros(len(self.grid.cell), options.maps))
        gains = torch.zeros(len(self.grid.read), options.channels)
        self.gains: Tensor = (
            nn.Parameter(gains) if architecture.local_gains else nn.Buffer(gains, persistent=False)
        )
        """Of each channel at each point, less one. Neighbouring cells share bipolar cells, so
        together they show where those lie."""
        self.mixing = nn.Parameter(OWN_MIXING_NOISE * torch.randn(cells, options.features, pooled))
        self.feature_scale = nn.Buffer(torch.ones(()))
        terms = 2 * len(self.timing.dilations) + 1
        self.modulation = nn.Parameter(torch.zeros(terms, options.hidden, cells, 1))
        self.bias = nn.Parameter(torch.zeros(cells, 1, 1))
        self.ceiling = nn.Parameter(torch.zeros(cells, 1, 1))
        self.linear = LinearPath(session) if session.linear else None
        self.share = nn.Buffer(torch.ones(cells), persistent=bool(session.linear))
        """Of each cell's prediction. The linear-nonlinear fit gives the rest."""

    def temporal(self, core: SubunitCore) -> Tensor:
        """(channels, rank, taps): the core's time courses, at this session's rate."""
        return (core.temporal * core.scale) @ self.resampling

    def filtered(self, core: SubunitCore, clips: Tensor) -> Tensor:
        """Clips of T frames to (N, channels, T - taps + 1, subunits)."""
        frames = self.normalised(clips).flatten(0, 1)
        spatial = self.grid.convolve(frames, core.spatial.flatten(0, 1))
        by_clip = spatial.unflatten(0, clips.shape[:2]).transpose(1, 2)
        return functional.conv2d(by_clip, self.temporal(core)[..., None], groups=len(core.spatial))

    def pooling(self) -> Tensor:
        """(links, maps, channels): the weight that a cell gives to a subunit."""
        return self.maps[..., None] * (1 + self.gains).index_select(0, self.grid.subunit)[:, None]

    def kernel_weights(self, core: SubunitCore) -> Weights:
        maps = self.pooling().movedim(2, 0)
        return Weights(core.spatial.flatten(2), self.temporal(core), core.threshold, maps)

    def mixer(self, core: SubunitCore) -> Callable[[Tensor], Tensor]:
        """A function from (cells, ..., maps, channels) to (cells, ..., features)."""
        mixing = ((self.mixing + core.mixing) * self.feature_scale).mT
        totals = self.grid.totals(self.pooling()).flatten(1)
        shift = -(self.architecture.resting_activity * totals)[:, None] @ mixing

        def mix(pooled: Tensor) -> Tensor:
            rows = pooled.reshape(len(mixing), -1, mixing.shape[1])
            return torch.baddbmm(shift, rows, mixing).view(*pooled.shape[:-2], -1)

        return mix

    def rates(self, drive: Tensor) -> Tensor:
        """(cells, clips, T), in multiples of each cell's mean rate."""
        highest = self.architecture.highest_rate * self.ceiling.exp()
        return highest * (drive + self.bias - self.architecture.half_saturation).sigmoid()
