"""The Axon Map as large tensor operations, which suits a GPU. Built from the kernel's geometry."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.prosthesis.phosphenes.axon_map.geometry import Geometry

VALUES_AT_ONCE = 1 << 27


class DenseAxonMap(nn.Module):
    """Stimuli (N, electrodes) to percepts (N, pixels)."""

    def __init__(self, geometry: Geometry, electrodes: int, resolution: int) -> None:
        super().__init__()
        spread = np.zeros((len(geometry.basis) + 1, electrodes), np.float32)
        for start, end in pairwise(geometry.blocks):
            near = geometry.electrodes[start[1] : end[1]]
            mixing = geometry.mixing[start[2] : end[2]].reshape(-1, len(near))
            basis = geometry.basis[start[0] : end[0], : len(mixing)]
            spread[start[0] : end[0], near] = basis @ mixing
        segments, sensitivity = _padded_axons(geometry, resolution**2)
        self.spread = nn.Buffer(torch.from_numpy(spread), persistent=False)
        self.segments = nn.Buffer(torch.from_numpy(segments), persistent=False)
        self.sensitivity = nn.Buffer(torch.from_numpy(sensitivity), persistent=False)
        self.blending = nn.Buffer(torch.from_numpy(geometry.blending), persistent=False)

    def forward(self, stimuli: Tensor) -> Tensor:
        count = max(1, VALUES_AT_ONCE // max(self.segments.numel(), len(self.spread)))
        with torch.autocast(stimuli.device.type, enabled=False):
            percepts = torch.cat([self._strongest(part) for part in stimuli.split(count)])
            if size := len(self.blending):
                percepts = (self.blending @ percepts.unflatten(1, (size, size))).flatten(1)
        return percepts

    def _strongest(self, stimuli: Tensor) -> Tensor:
        fields = self.spread @ stimuli.T
        with torch.no_grad():
            place = fields[self.segments].mul_(self.sensitivity[..., None]).abs_().argmax(dim=1)
        return (
            fields.gather(0, self.segments.gather(1, place)) * self.sensitivity.gather(1, place)
        ).T


def _padded_axons(geometry: Geometry, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's segments and sensitivities, (pixels, longest axon), padded with zeros."""
    pixel, first, length, start = geometry.reaches.T
    first = first + np.repeat(geometry.blocks[:-1, 0], np.diff(geometry.blocks[:, 3]))
    segment = np.repeat(first - start, length) + np.arange(length.sum())
    owner = np.repeat(pixel, length)
    order = np.argsort(owner, kind="stable")
    counts = np.bincount(owner, minlength=pixels)
    used = np.arange(max(1, counts.max())) < counts[:, None]
    segments, sensitivity = np.zeros(used.shape, np.int64), np.zeros(used.shape, np.float32)
    segments[used], sensitivity[used] = segment[order], geometry.sensitivity[order]
    return segments, sensitivity
