"""The linear-nonlinear Poisson model, the field's baseline."""

from typing import TYPE_CHECKING, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Epochs, Steps
from retina_cli.ganglion.models.base import CellArchitecture, CellModel, LocalOptions, RunLength
from retina_cli.ganglion.models.readout import Readout, Session

if TYPE_CHECKING:
    from retina_cli.ganglion.data.sta import RoughFields

# The exponential link is capped at e to this power, which keeps a wild step finite.
HIGHEST_LOG_RATE = 20
# The standard deviation of a cell's drive when training starts, at most.
FIRST_SPREAD = 0.5


class LNArchitecture(CellArchitecture):
    knots: int = Field(17, ge=2)
    """The fitted link bends at this many values of the drive, which are centred on zero."""
    knot_spacing: Positive = 0.5
    bend_gain: Positive = 5.0
    """Bends are far larger than a filter's weights. Storing them smaller speeds their learning."""


class LNOptions(LocalOptions):
    epochs: Epochs = 30
    steps: Steps = 1400
    batch_size: BatchSize = 1024
    run: RunLength = 128
    lr: Positive = 4e-3
    rank: int = Field(2, ge=1, le=16)
    """How many products of a map and a time course make up a cell's filter."""
    link: Literal["fitted", "exp"] = "fitted"
    """`fitted` is a softplus times a piecewise exponential that each cell learns."""
    ridge: NotNegative = 300.0
    """The precision of a Gaussian prior on each weight of the space-time filter."""
    reach: Positive = 3.2
    """The spatial filter's radius, in units of the receptive field's size."""

    def architecture(self, sessions: list[Session], seed: int) -> LNArchitecture:
        return LNArchitecture(sessions=sessions)


class Filters(Readout):
    """Each cell's space-time filter, and the bends of its link."""

    def __init__(self, session: Session, options: LNOptions, knots: int) -> None:
        super().__init__(session)
        centres, sizes = torch.tensor(session.centres), torch.tensor(session.sizes)
        pixels = torch.cartesian_prod(torch.arange(session.height), torch.arange(session.width))
        near = torch.cdist(centres.float(), pixels.float()) <= options.reach * sizes[:, None]
        near = near.repeat_interleave(session.channels, dim=1)
        self.near = nn.Buffer(near.nonzero().T.contiguous(), persistent=False)
        """The cell of each spatial weight, and its place in the flattened frame."""
        self.spatial = nn.Parameter(torch.zeros(self.near.shape[1], options.rank))
        self.temporal = nn.Parameter(torch.zeros(session.cells, options.rank, session.history))
        self.bias = nn.Parameter(torch.zeros(session.cells))
        self.bends = nn.Parameter(torch.zeros(knots, session.cells), options.link == "fitted")

    def maps(self) -> Tensor:
        """(cells, rank, H * W * channels), in the order of a flattened frame."""
        cells, rank, _ = self.temporal.shape
        dark = self.spatial.new_zeros(cells, self.session.frame_size, rank)
        return dark.index_put(tuple(self.near), self.spatial).mT

    def drive(self, clips: Tensor) -> Tensor:
        """(N, windows, cells): the filtered movie."""
        traces = self.normalised(clips.flatten(2)) @ self.maps().flatten(0, 1).T
        # As an image one pixel high with channels last, which PyTorch convolves far faster.
        image, taps = traces[:, None].permute(0, 3, 1, 2), self.temporal.flatten(0, 1)
        parts = functional.conv2d(image, taps[:, None, None], groups=len(taps))[:, :, 0].mT
        return parts.unflatten(2, self.temporal.shape[:2]).sum(dim=3) + self.bias


class LinearNonlinear(CellModel[Filters]):
    """Each cell has a space-time filter of low rank near its centre, and a link to its rate.

    Cells share nothing, so there is no core.

    References:
        Chichilnisky (2001), "A simple white noise analysis of neuronal light responses".
    """

    Options, Architecture = LNOptions, LNArchitecture
    is_local = takes_colour = takes_any_rate = True
    quick_work = 6e9
    windows_per_clip = 256
    options: LNOptions
    architecture: LNArchitecture

    def build_core(self) -> None:
        return None

    def build_readout(self, session: Session) -> Filters:
        return Filters(session, self.options, self.architecture.knots)

    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        filters, link = self.readout(session), self.architecture
        drive = filters.drive(clips)
        if self.options.link == "exp":
            return drive.clamp(max=HIGHEST_LOG_RATE).exp()
        place = drive / link.knot_spacing + link.knots // 2
        place = place.clamp(0.0, link.knots - 1.001).flatten(0, 1)
        knot, heights = place.nan_to_num().long(), filters.bends * link.bend_gain
        bend = heights.gather(0, knot).lerp(heights.gather(0, knot + 1), place - knot)
        # Before it bends, the link gives about the mean rate for a drive of `FIRST_SPREAD`.
        return 4 * functional.softplus(2 * drive - 2) * bend.view_as(drive).exp()

    def penalty(self, session: int = 0) -> Tensor:
        filters = self.readout(session)
        maps = filters.maps()
        squares = (maps @ maps.mT) * (filters.temporal @ filters.temporal.mT)
        return self.options.ridge / 2 * squares.sum() / filters.spike_count

    @torch.no_grad()
    def start_from(self, fields: "RoughFields", clips: Tensor, session: int = 0) -> None:
        filters = self.readout(session)
        coloured = fields.maps[..., None] * fields.colours[:, None, None]
        maps = torch.from_numpy(coloured).to(clips.device).flatten(1)
        filters.spatial[:, 0] = FIRST_SPREAD * maps[*filters.near]
        # Later parts start dark and weaker, each with the derivative of the time course before it.
        course = torch.from_numpy(fields.courses)
        for part in range(self.options.rank):
            filters.temporal[:, part] = functional.normalize(course, dim=1) / (1 + 3 * part)
            course = course.diff(dim=1, prepend=course[:, :1] * 0)
        # A natural movie drives a filter far harder than noise does.
        spread = filters.drive(clips).flatten(0, 1).std(dim=0).nan_to_num(1)
        shrink = (spread / FIRST_SPREAD).clamp(min=1).sqrt()
        filters.spatial.div_(shrink[filters.near[0], None])
        filters.temporal.div_(shrink[:, None, None])
