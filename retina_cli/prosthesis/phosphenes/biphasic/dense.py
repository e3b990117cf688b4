"""The biphasic model as large tensor operations, which the kernel is checked against."""

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.prosthesis.phosphenes.biphasic.effects import Effects
from retina_cli.prosthesis.phosphenes.biphasic.geometry import Geometry
from retina_cli.prosthesis.phosphenes.blending import blended

VALUES_AT_ONCE = 1 << 26
# An axon with less than this share of the brightest phosphene is dark.
DARK = 1e-8


class DenseBiphasic(nn.Module):
    """Stimuli (N, electrodes, 3) to percepts (N, pixels)."""

    def __init__(
        self, geometry: Geometry, effects: Effects, alive: np.ndarray, resolution: int
    ) -> None:
        super().__init__()
        self.effects, self.resolution = effects, resolution
        first, last = geometry.axons.T[..., None]
        # From the soma on, and padded with the far end.
        axons = np.maximum(last - np.arange((last - first).max(initial=0) + 1), first)
        travelled = (geometry.somas[:, None] - geometry.segments[2, axons]) / effects.lam

        def buffer(values: np.ndarray) -> Tensor:
            return nn.Buffer(torch.tensor(values), persistent=False)

        self.axons, self.pixels = buffer(axons), buffer(geometry.pixels)
        self.log_sensitivity = buffer(-0.5 * travelled**2)
        self.segments, self.electrodes = buffer(geometry.segments[:2]), buffer(geometry.electrodes)
        self.alive, self.blending = buffer(alive), buffer(geometry.blending)

    def forward(self, stimuli: Tensor) -> Tensor:
        values = max(1, self.axons.numel(), self.segments.shape[1] * len(self.alive))
        with torch.autocast(stimuli.device.type, enabled=False):
            parts = stimuli.split(max(1, VALUES_AT_ONCE // values))
            percepts = stimuli.new_zeros(len(stimuli), self.resolution**2)
            percepts[:, self.pixels] = torch.cat([self._strongest(part) for part in parts])
            return blended(self.blending, percepts)

    def _strongest(self, stimuli: Tensor) -> Tensor:
        brightness, size, streak = (each[:, None] for each in self.effects(stimuli))
        brightness = brightness * self.alive
        with torch.no_grad():
            places = self._winners(brightness, size, streak)
        rows = torch.arange(len(self.axons), device=places.device)
        exponents = self._log_spread(self.segments[:, self.axons[rows, places]]) / size
        exponents = exponents + self.log_sensitivity[rows, places, None] / streak
        return (brightness * exponents.exp()).sum(dim=2)

    def _log_spread(self, points: Tensor) -> Tensor:
        """(2, ...) to (..., electrodes)."""
        dx, dy = (points[axis, ..., None] - self.electrodes[axis] for axis in (0, 1))
        return (dx * dx + dy * dy) * (-0.5 / self.effects.rho**2)

    def _winners(self, brightness: Tensor, size: Tensor, streak: Tensor) -> Tensor:
        """Each is (N, 1, electrodes). Gives (N, axons): how far from the soma each winner lies."""
        spread = (self._log_spread(self.segments) / size).exp_()
        responses = spread.new_zeros(len(spread), *self.axons.shape)
        left = brightness
        # Electrodes with the same streak share their sensitivities, so they are summed first.
        while bool(left.any()):
            shared = streak.gather(2, left.argmax(dim=2, keepdim=True))
            fields = spread @ (left * (streak == shared)).mT
            responses += fields[:, self.axons, 0] * (self.log_sensitivity / shared).exp_()
            left = left * (streak != shared) if bool(shared.isfinite().all()) else left[:0]
        best, places = responses.max(dim=2)
        return places * (best > DARK * brightness.amax(dim=2))
