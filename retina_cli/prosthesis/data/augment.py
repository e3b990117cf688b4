"""Random views of pictures, so that a network learns from more than it was given."""

import torch
from torch import Tensor
from torch.nn import functional


def jitter(images: Tensor, strength: float = 0.7) -> Tensor:
    """Small shifts, turns and stretches of (N, H, W), which leave a symbol the same symbol."""
    identity = torch.eye(2, 3)
    # Standard deviations: of the two linear terms, and of the shift in half-widths.
    spread = torch.tensor([0.08, 0.08, 0.07]) * strength
    return _warp(
        images, identity + spread * torch.randn(len(images), 2, 3), images.shape[-1], "zeros"
    )


def reframe(images: Tensor, size: int) -> Tensor:
    """Crops of any place, zoom, mirroring and brightness. Some keep the whole picture."""
    count = len(images)
    zoom = (torch.rand(count, 1) + 0.25).clamp(max=1)
    scale = zoom * torch.randn(count, 2).sign()
    offset = (1 - zoom) * (2 * torch.rand(count, 2) - 1)
    matrices = torch.cat([torch.diag_embed(scale), offset[..., None]], dim=2)
    matrices[:, :, :2] += 0.1 * (1 - zoom[..., None]) * torch.randn(count, 2, 2)
    views = _warp(images, matrices, 2 * size, "reflection")
    views = functional.avg_pool2d(views[:, None], 2)[:, 0]
    gamma, gain = (0.3 * torch.randn(2, count, 1, 1)).exp().to(images.device)
    return (views**gamma * gain).clamp(0, 1)


def _warp(images: Tensor, matrices: Tensor, size: int, padding: str) -> Tensor:
    centres = (torch.arange(size) * 2 + 1) / size - 1
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)]).flatten(1).to(images.device)
    grid = (matrices.to(images.device) @ points).view(-1, 2, size, size).permute(0, 2, 3, 1)
    return functional.grid_sample(images[:, None], grid, padding_mode=padding, align_corners=False)[
        :, 0
    ]
