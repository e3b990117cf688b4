"""The linear-nonlinear model, the field's baseline."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Epochs, Steps
from retina_cli.ganglion.models.base import CellArchitecture, CellModel, LocalOptions, RunLength
from retina_cli.ganglion.models.linear import LinearPath
from retina_cli.ganglion.models.readout import Readout, Session

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# The exponential link is capped at e to this power, which keeps a wild step finite.
HIGHEST_LOG_RATE = 20
# Any other option asks for gradient descent after the direct fit.
OF_THE_DIRECT_FIT = {"history", "first_lag", "rank", "reach", "standardise", "train_minutes"}


class LNOptions(LocalOptions):
    epochs: Epochs = 30
    steps: Steps = 1400
    batch_size: BatchSize = 1024
    run: RunLength = 128
    lr: Positive = 4e-3
    rank: int = Field(2, ge=1, le=16)
    """The most products of a map and a time course in a cell's filter."""
    reach: Positive | None = None
    """The filter's radius, in sizes of the field's centre. By default it follows from the data."""
    link: Literal["fitted", "exp"] = "fitted"
    """`fitted` is a smooth curve that each cell learns."""
    ridge: NotNegative = 300.0
    """In gradient descent, the precision of a Gaussian prior on each weight of the filter."""

    def given(self, names: Collection[str], responses: int) -> Self:
        asked = set(names) - OF_THE_DIRECT_FIT - ({"link"} if self.link == "fitted" else set())
        return self if asked else self.model_copy(update={"epochs": 0})

    def linear_options(self) -> dict[str, Any]:
        return super().linear_options() | {"rank": self.rank, "reach": self.reach}

    def architecture(self, sessions: list[Session], seed: int) -> CellArchitecture:
        return CellArchitecture(sessions=sessions)


class LNReadout(Readout):
    def __init__(self, session: Session, options: LNOptions) -> None:
        super().__init__(session)
        self.linear = LinearPath(session)
        self.linear.bends.requires_grad_(options.link == "fitted")


class LinearNonlinear(CellModel[LNReadout]):
    """Each cell has a space-time filter of low rank near its centre, and a link to its rate.

    Cells share nothing, so there is no core. The weights come straight from `fit_cells`.

    References:
        Chichilnisky (2001), "A simple white noise analysis of neuronal light responses".
    """

    Options, Architecture = LNOptions, CellArchitecture
    is_local = takes_colour = takes_any_rate = starts_fitted = True
    quick_work = 6e9
    windows_per_clip = 1024
    options: LNOptions

    def build_core(self) -> None:
        return None

    def build_readout(self, session: Session) -> LNReadout:
        return LNReadout(session, self.options)

    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        readout = self.readout(session)
        frames = readout.normalised(readout.latest(clips, readout.linear.shape.lags).flatten(2))
        return readout.decayed(self._link(readout.linear.drive(frames), readout))

    def _link(self, drive: Tensor, readout: LNReadout) -> Tensor:
        if self.options.link == "exp":
            return drive.clamp(max=HIGHEST_LOG_RATE).exp()
        return readout.linear.link(drive)

    def penalty(self, session: int = 0) -> Tensor:
        readout = self.readout(session)
        maps, courses = readout.linear.maps(), readout.linear.temporal
        squares = (maps @ maps.mT) * (courses @ courses.mT)
        return self.options.ridge / 2 * squares.sum() / readout.spike_count

    @torch.no_grad()
    def start_from(self, fit: "LinearFit", clips: Tensor, session: int = 0) -> None:
        readout = self.readout(session)
        linear = readout.linear
        linear.take(fit, readout)
        if self.options.link == "exp":
            # The exponential through the fitted link at one standard deviation either side.
            sides = linear.bias.new_tensor([[-1.0], [1.0]]).expand(-1, len(linear.bias))
            low, high = linear.link(sides).clamp(min=0.1).log()
            linear.spatial.mul_((gain := (high - low) / 2)[linear.near[0], None])
            linear.bias.mul_(gain).add_((high + low) / 2)

    def streamer(self, session: int = 0) -> Callable[[Tensor], Tensor]:
        readout = self.readout(session)
        if not self.takes_fast_path(readout.pixel_shift):
            return super().streamer(session)
        drive, finish = readout.linear.streamer(), readout.finisher()
        return lambda frame: finish(self._link(drive(readout.normalised(frame.flatten())), readout))
