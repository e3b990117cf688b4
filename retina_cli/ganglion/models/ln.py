"""The linear-nonlinear Poisson model, the field's baseline."""

from typing import TYPE_CHECKING, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import CellModel, CellOptions, Shape

if TYPE_CHECKING:
    from retina_cli.ganglion.data.sta import Fields

KNOTS, KNOT_SPACING = 17, 0.5
# Bends are far larger than a filter's weights, so they take larger steps.
BEND_SPEED = 5


class LinearNonlinear(CellModel):
    """Each cell has a space-time filter of low rank near its centre, and a link."""

    class Options(CellOptions):
        epochs: int | None = 30
        steps: int | None = 1400
        batch_size: int = Field(1024, ge=2, le=1 << 16)
        run: int = Field(128, ge=1, le=4096)
        lr: float = Field(4e-3, gt=0)
        rank: int = Field(2, ge=1, le=16)
        link: Literal["fitted", "exp"] = "fitted"
        """`fitted` is a softplus times a piecewise exponential that each cell learns."""
        ridge: float = Field(300.0, ge=0)
        """The precision of a Gaussian prior on each weight of the space-time filter."""
        reach: float = Field(3.2, gt=0)
        """The spatial filter's radius, in units of the receptive field's size."""

    needs_fields = True
    usual_work = 6e9
    stretch = 256

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__(shape, options)
        self.core = None
        centres, sizes = torch.tensor(shape.centres), torch.tensor(shape.sizes)
        pixels = torch.cartesian_prod(torch.arange(shape.height), torch.arange(shape.width))
        near = torch.cdist(centres.float(), pixels.float()) <= options.reach * sizes[:, None]
        self.near = nn.Buffer(near.nonzero().T.contiguous(), persistent=False)
        """The cell and the pixel of each spatial weight."""
        self.spatial = nn.Parameter(torch.zeros(self.near.shape[1], options.rank))
        self.temporal = nn.Parameter(torch.zeros(shape.cells, options.rank, self.history))
        self.bias = nn.Parameter(torch.zeros(shape.cells))
        self.bends = nn.Parameter(torch.zeros(KNOTS, shape.cells), options.link == "fitted")

    def _maps(self) -> Tensor:
        """(cells, rank, pixels)."""
        pixels = self.shape.height * self.shape.width
        dark = self.spatial.new_zeros(self.shape.cells, pixels, self.options.rank)
        return dark.index_put(tuple(self.near), self.spatial).mT

    def _drive(self, clips: Tensor) -> Tensor:
        traces = self.normalised(clips.flatten(2)) @ self._maps().flatten(0, 1).T
        # As an image one pixel high with channels last, which PyTorch convolves far faster.
        image, taps = traces[:, None].permute(0, 3, 1, 2), self.temporal.flatten(0, 1)
        parts = functional.conv2d(image, taps[:, None, None], groups=len(taps))[:, :, 0].mT
        return parts.unflatten(2, (-1, self.options.rank)).sum(dim=3) + self.bias

    def scaled(self, clips: Tensor) -> Tensor:
        drive = self._drive(clips)
        if self.options.link == "exp":
            return drive.clamp(max=20).exp()
        place = (drive / KNOT_SPACING + KNOTS // 2).clamp(0.0, KNOTS - 1.001).flatten(0, 1)
        knot, heights = place.nan_to_num().long(), self.bends * BEND_SPEED
        bend = heights.gather(0, knot).lerp(heights.gather(0, knot + 1), place - knot)
        return 4 * functional.softplus(2 * drive - 2) * bend.view_as(drive).exp()

    def penalty(self) -> Tensor:
        maps = self._maps()
        squares = (maps @ maps.mT) * (self.temporal @ self.temporal.mT)
        return self.options.ridge / 2 * squares.sum() / self.spikes

    @torch.no_grad()
    def start_from(self, fields: "Fields", clips: Tensor) -> None:
        self.spatial[:, 0] = (
            torch.from_numpy(fields.maps).to(clips.device).flatten(1)[*self.near] / 2
        )
        # Later parts start dark, each with the derivative of the time course before it.
        course = torch.from_numpy(fields.courses)
        for part in range(self.options.rank):
            self.temporal[:, part] = functional.normalize(course, dim=1) / (1 + 3 * part)
            course = course.diff(dim=1, prepend=course[:, :1] * 0)
        # A natural movie drives a filter far harder than noise does.
        shrink = (2 * self._drive(clips).flatten(0, 1).std(dim=0).nan_to_num(1)).clamp(min=1).sqrt()
        self.spatial.div_(shrink[self.near[0], None])
        self.temporal.div_(shrink[:, None, None])
