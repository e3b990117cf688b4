"""Where the subunit model computes: a grid of subunits, in the tiles that some cell reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.ganglion.models.base import Shape

SIDE = 4
# A typical receptive field's standard deviation, in steps of the grid.
FIELD_IN_STEPS = 1.4


class Tiles(nn.Module):
    """Subunits are numbered by their place in a tile, then by tile."""

    def __init__(self, shape: Shape, reach: float) -> None:
        super().__init__()
        self.stride = stride = max(1, round(shape.typical_size / FIELD_IN_STEPS))
        self.kernel = 3 * stride + 2
        span, margin = SIDE * stride, (self.kernel - stride) // 2
        last = torch.tensor([shape.height - 1, shape.width - 1])
        corners = torch.cartesian_prod(
            torch.arange(0, shape.height, span), torch.arange(0, shape.width, span)
        )
        places = _square(SIDE)[:, None] * stride + corners + (stride - 1) / 2
        sizes = torch.tensor(shape.sizes).clamp(shape.typical_size, 2 * shape.typical_size)
        distances = torch.cdist(torch.tensor(shape.centres).float(), places.flatten(0, 1))
        near = (distances <= reach * sizes[:, None]).unflatten(1, places.shape[:2])
        read = near.any(dim=1).any(dim=0)
        near, places = near[..., read].flatten(1), places[:, read].flatten(0, 1)

        def flat(points: Tensor) -> Tensor:
            inside = points.long().clamp(torch.zeros_like(last), last)
            return inside[..., 0] * shape.width + inside[..., 1]

        patches = _square(span - stride + self.kernel)[:, None] + corners[read] - margin
        order = near.int().argsort(dim=1, descending=True, stable=True)[
            :, : int(near.sum(dim=1).max())
        ]
        self.pixels = nn.Buffer(flat(patches), persistent=False)
        self.centres = nn.Buffer(flat(places), persistent=False)
        self.near = nn.Buffer(order, persistent=False)
        """(cells, most): each cell's subunits, then padding, which `counts` is 0 for."""
        self.counts = nn.Buffer(near.gather(1, order).float(), persistent=False)

    def __len__(self) -> int:
        return len(self.centres)

    def patches(self, pixels: Tensor) -> Tensor:
        """(pixels, ...) to (pixels of a patch, tiles * ...)."""
        return pixels.index_select(0, self.pixels.flatten()).view(len(self.pixels), -1)

    def matrix(self, filters: Tensor) -> Tensor:
        """Filters (channels, K, K) as the matrix from a patch to its channels * subunits."""
        room = (SIDE - 1) * self.stride
        steps = range(0, room + 1, self.stride)
        shifted = [
            functional.pad(filters, (x, room - x, y, room - y)) for y in steps for x in steps
        ]
        return torch.stack(shifted, dim=1).view(-1, len(self.pixels))

    def spread(self, maps: Tensor) -> Tensor:
        """Maps (cells, count, most) over each cell's own subunits, to maps over all of them."""
        everywhere = maps.new_zeros(*maps.shape[:2], len(self))
        return everywhere.scatter(
            2, self.near[:, None].expand_as(maps), maps * self.counts[:, None]
        )

    def sample(self, images: Tensor) -> Tensor:
        """Images (cells, H, W) at each cell's own subunits."""
        return (
            images.to(self.near.device).flatten(1).gather(1, self.centres[self.near]) * self.counts
        )


def _square(side: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(side), torch.arange(side))
