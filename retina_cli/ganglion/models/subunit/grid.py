"""Where the subunit model computes: the points of a grid that some cell reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.subunit.options import SubunitArchitecture


class Grid(nn.Module):
    """A link joins a subunit to a cell that reads it. Links are in the order of their subunits."""

    def __init__(self, session: Session, architecture: SubunitArchitecture, reach: float) -> None:
        super().__init__()
        self.stride = stride = architecture.stride
        self.kernel, self.cells = architecture.kernel, session.cells
        self.overhang = (self.kernel - stride) // 2
        """How far a subunit's filter reaches past its own square of the grid."""
        last = torch.tensor([session.height - 1, session.width - 1])

        def flat(points: Tensor) -> Tensor:
            inside = points.long().clamp(torch.zeros_like(last), last)
            return inside[..., 0] * session.width + inside[..., 1]

        corners = stride * _points(-(-session.height // stride), -(-session.width // stride))
        places = corners + (stride - 1) / 2
        sizes = torch.tensor(session.sizes).clamp(
            architecture.typical_size, architecture.largest_size
        )
        near = torch.cdist(places, torch.tensor(session.centres).float()) <= reach * sizes
        if not near.any():
            raise UsageError(f"With reach = {reach:g}, no cell reads any subunit. Raise it.")
        read = near.any(dim=1).nonzero()[:, 0]
        subunit, cell = near[read].nonzero().T.contiguous()
        patches = corners[read, None] + _points(self.kernel, self.kernel) - self.overhang
        self.read = nn.Buffer(read, persistent=False)
        values = flat(patches)[..., None] * session.channels + torch.arange(session.channels)
        self.patches: Tensor = nn.Buffer(values.flatten(1), persistent=False)
        """(subunits, kernel * kernel * colours): what each sees of a flattened frame. Past an edge,
        the edge repeats."""
        self.subunit: Tensor = nn.Buffer(subunit, persistent=False)
        self.cell: Tensor = nn.Buffer(cell, persistent=False)
        self.pixel = nn.Buffer(flat(places[read])[subunit], persistent=False)
        self.first_link: Tensor = nn.Buffer(
            torch.searchsorted(subunit, torch.arange(len(read) + 1)), persistent=False
        )

    def convolve(self, frames: Tensor, filters: Tensor) -> Tensor:
        """N frames and filters (count, K, K, colours) to (N, count, subunits)."""
        images = frames[:, None] if frames.ndim == 3 else frames.movedim(3, 1)
        padded = functional.pad(
            images, (self.overhang, self.kernel - self.overhang - 1) * 2, "replicate"
        )
        maps = functional.conv2d(padded, filters.movedim(3, 1), stride=self.stride)
        return maps.flatten(2).index_select(2, self.read)

    def spread(self, weights: Tensor) -> Tensor:
        """(links, count) to (subunits, cells, count), with zeros where there is no link."""
        everywhere = weights.new_zeros(len(self.read), self.cells, weights.shape[1])
        return everywhere.index_put((self.subunit, self.cell), weights)

    def sample(self, images: Tensor) -> Tensor:
        """Images (cells, H, W) at each link, of unit length for each cell."""
        values = images.to(self.cell.device).flatten(1)[self.cell, self.pixel]
        return values / self.totals(values.square()).sqrt().clamp(min=1e-12)[self.cell]

    def totals(self, weights: Tensor) -> Tensor:
        """(links, ...) to (cells, ...)."""
        return weights.new_zeros(self.cells, *weights.shape[1:]).index_add(0, self.cell, weights)


def _points(height: int, width: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(height), torch.arange(width))
