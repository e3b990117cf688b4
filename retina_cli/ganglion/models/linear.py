"""A linear-nonlinear fit as a network: all of `ln`, and a part of `subunit`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.kernels.linear import frame_filter
from retina_cli.ganglion.models.readout import Readout, Session, along_time

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# In multiples of the mean response. A link is kept above this, since its logarithm is stored.
LOWEST_RATE = 1e-4


class LinearPath(nn.Module):
    """Each cell's space-time filter near its centre, and its link."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        assert session.linear
        self.session, self.shape = session, session.linear
        centres, cells = torch.tensor(session.centres), session.cells
        pixels = torch.cartesian_prod(torch.arange(session.height), torch.arange(session.width))
        reaches = torch.tensor(self.shape.reaches)[:, None]
        near = torch.cdist(centres.float(), pixels.float()) <= reaches
        near = near.repeat_interleave(session.channels, dim=1)
        self.near = nn.Buffer(near.nonzero().T.contiguous(), persistent=False)
        """The cell of each spatial weight, and its place in the flattened frame."""
        self.spatial = nn.Parameter(torch.zeros(self.near.shape[1], self.shape.rank))
        self.temporal = nn.Parameter(torch.zeros(cells, self.shape.rank, self.shape.lags))
        self.bias = nn.Parameter(torch.zeros(cells))
        self.bends = nn.Parameter(torch.zeros(self.shape.knots, cells))
        self.floor = nn.Buffer(torch.zeros(cells), persistent=session.signed)
        """What feeds a trace may dip below the trace's own baseline, down to this."""

    def maps(self) -> Tensor:
        """(cells, rank, H * W * channels), in the order of a flattened frame."""
        cells, rank, _ = self.temporal.shape
        dark = self.spatial.new_zeros(cells, rank, self.session.frame_size)
        cell, pixel = self.near[..., None]
        return dark.index_put_((cell, torch.arange(rank, device=cell.device), pixel), self.spatial)

    def drive(self, frames: Tensor) -> Tensor:
        """Normalised frames (N, T, pixels) to (N, T - lags + 1, cells)."""
        parts = along_time(frames @ self.maps().flatten(0, 1).T, self.temporal.flatten(0, 1))
        return parts.unflatten(2, self.temporal.shape[:2]).sum(dim=3) + self.bias

    def link(self, drive: Tensor) -> Tensor:
        """A softplus, times an exponential that is straight between knots."""
        shape = self.shape
        place = drive / shape.knot_spacing + shape.knots // 2
        place = place.clamp(0.0, shape.knots - 1.001).flatten(0, -2)
        knot, heights = place.nan_to_num().long(), self.bends * shape.bend_gain
        bend = heights.gather(0, knot).lerp(heights.gather(0, knot + 1), place - knot)
        return _unbent(drive) * bend.view_as(drive).exp() + self.floor

    def streamer(self) -> Callable[[Tensor], Tensor]:
        """On the processor: from the next normalised frame (pixels,) to the drive (1, cells)."""
        step = frame_filter(self.maps().detach().numpy(), self.temporal.detach().numpy())
        return lambda frame: torch.from_numpy(step(frame.numpy()))[None] + self.bias

    @torch.no_grad()
    def take(self, fit: "LinearFit", readout: Readout) -> None:
        """Copy a fit, whose pixels and responses are raw, onto the scales of `readout`."""
        maps, courses = torch.zeros_like(self.maps()).cpu(), torch.zeros_like(self.temporal).cpu()
        for cell, each in enumerate(cell.filter for cell in fit.cells):
            maps[cell, : len(each.maps)] = torch.from_numpy(each.maps).flatten(1)
            courses[cell, : len(each.maps)] = torch.from_numpy(each.courses).flip(1)
        maps, courses = maps.to(readout.device), courses.to(readout.device)
        means = self.bias.new_tensor([cell.mean for cell in fit.cells])
        gains = (maps.sum(dim=2) * courses.sum(dim=2)).sum(dim=1)
        self.bias.copy_((readout.pixel_shift - fit.grey) * gains - means)
        # Time courses of unit length suit one learning rate, whatever the pixels' scale.
        lengths = courses.norm(dim=2, keepdim=True)
        self.temporal.copy_(courses / lengths.where(lengths > 0, 1))
        self.spatial.copy_((maps * lengths * readout.pixel_scale).mT[*self.near])
        knots = (np.arange(self.shape.knots) - self.shape.knots // 2) * self.shape.knot_spacing
        rates = self.bias.new_tensor(np.array([cell.link(knots) for cell in fit.cells]))
        rates = readout.as_output(rates.T)
        if self.session.signed:
            self.floor.copy_((rates.amin(dim=0) - 1).clamp(max=0))
        ratios = (rates - self.floor).clamp(min=LOWEST_RATE) / _unbent(rates.new_tensor(knots))[
            :, None
        ]
        self.bends.copy_(ratios.log() / self.shape.bend_gain)
        readout.decays.copy_(self.bias.new_tensor([cell.decay for cell in fit.cells]))


def _unbent(drive: Tensor) -> Tensor:
    return 4 * functional.softplus(2 * drive - 2)
