"""The biphasic model as a phosphene model. numba and torch are imported only when they are due."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from retina_cli.core.storage.cache import Arrays
from retina_cli.prosthesis.phosphenes.axon_map.routes import stranded, trace_routes
from retina_cli.prosthesis.phosphenes.base import KernelModel, PullBack, Quantity
from retina_cli.prosthesis.phosphenes.biphasic.effects import BiphasicConstants, Effects
from retina_cli.prosthesis.phosphenes.biphasic.geometry import Geometry, build_geometry
from retina_cli.prosthesis.phosphenes.biphasic.interpolation import AT_THRESHOLD
from retina_cli.prosthesis.phosphenes.blending import blended

if TYPE_CHECKING:
    from torch import Tensor

    from retina_cli.prosthesis.phosphenes.biphasic.dense import DenseBiphasic

# Each takes as long as this many of the Axon Map's multiplications, with half the electrodes on.
COST_OF_A_GAUSSIAN, COST_OF_A_SEGMENT, COST_OF_A_COMPARISON = 9, 48, 14


class Biphasic(KernelModel):
    """The Axon Map, with each phosphene's brightness, width and length set by its pulse train.

    A stimulus is (electrodes, 3): amplitude in multiples of threshold, frequency in Hz, and phase
    duration in ms. An electrode is off if its amplitude or its frequency is zero.

    The gradient is exact for electrodes that are on. Brightness jumps as one comes on, so at an
    amplitude of zero the gradient is the slope of the straight line to threshold: that of amplitude
    times the phosphene at threshold, seen from each pixel's present winning segment. Where a whole
    axon is dark, the winner is its most sensitive segment. A search can thus switch electrodes on.
    An electrode that is dead, or has a frequency of zero, has no gradient.

    References:
        Granley and Beyeler (2021), "A computational model of phosphene appearance for epiretinal
        prostheses", as pulse2percept 0.11 implements it.
    """

    Constants = BiphasicConstants
    quantities = (Quantity("amplitude", "uA"), Quantity("frequency", "Hz"), Quantity("phase", "ms"))
    scales_with_stimulus = False
    constants: BiphasicConstants

    @classmethod
    def phosphenes(cls, stimuli: np.ndarray, constants: Any) -> tuple[np.ndarray, np.ndarray]:
        return constants.effects(stimuli)[:2]

    @classmethod
    def stretch(cls, stimuli: np.ndarray, constants: Any) -> tuple[np.ndarray, np.ndarray]:
        return constants.effects(stimuli)[1:]

    def build_tables(self) -> Arrays:
        layout, resolution = self.layout, self.resolution
        geometry = build_geometry(layout, self.constants, resolution)
        beyond = stranded(trace_routes(layout, self.constants, resolution), layout, resolution)
        return geometry._asdict() | {"stranded": beyond}

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(*(self.tables[name] for name in Geometry._fields))

    @cached_property
    def effects(self) -> Effects:
        return self.constants.effects

    @property
    def multiplications(self) -> int:
        geometry = self.geometry
        boxes = geometry.boxes[..., None]
        gaps = (np.abs(geometry.electrodes - boxes[:, :2]) - boxes[:, 2:]).clip(0)
        # A usual phosphene reaches about 7 rho, and takes the scheme that serves at threshold.
        near = (np.hypot(gaps[:, 0], gaps[:, 1]) < 7 * self.constants.rho_um).sum(axis=1)
        gaussians = near @ geometry.schemes[:, AT_THRESHOLD, :2].prod(axis=1)
        work = gaussians, geometry.segments.shape[1], np.diff(geometry.axons).sum()
        return int(np.dot(work, (COST_OF_A_GAUSSIAN, COST_OF_A_SEGMENT, COST_OF_A_COMPARISON)))

    def percepts(self, stimuli: np.ndarray) -> np.ndarray:
        return self._simulate(self.effects(stimuli), track=False)[0]

    def linearised(self, stimuli: np.ndarray) -> tuple[np.ndarray, PullBack]:
        from retina_cli.prosthesis.phosphenes.biphasic import kernel

        stimuli = stimuli.copy()  # The caller may change its own before pulling back.
        _, size, streak = factors = self.effects(stimuli)
        percepts, phosphenes, winners = self._simulate(factors, track=True)

        def pull_back(upstream: np.ndarray) -> np.ndarray:
            upstream = blended(self.geometry.blending.T, upstream)
            upstream = np.ascontiguousarray(upstream, np.float32).reshape(percepts.shape)
            out = np.empty_like(phosphenes)
            kernel.gradients(self.geometry, phosphenes, upstream, winners, out)
            return self.effects.pull_back(stimuli, size, streak, out * self._scales)

        return percepts, pull_back

    def _simulate(
        self, factors: tuple[np.ndarray, ...], track: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The percepts, the kernel's phosphenes and, if `track`, each axon's winning segment."""
        from retina_cli.prosthesis.phosphenes.biphasic import kernel

        geometry, phosphenes = self.geometry, np.array(factors, np.float32) * self._scales
        count, whole = phosphenes.shape[1], self.layout.hole is None
        out = np.zeros((count, self.resolution**2), np.float32)
        winners = np.empty((count, len(geometry.pixels) * track), np.int32)
        kernel.percepts(geometry, phosphenes, phosphenes[1].argsort(), whole, out, winners)
        return blended(geometry.blending, out), phosphenes, winners

    @cached_property
    def _scales(self) -> np.ndarray:
        """(3, 1, electrodes): what turns brightness, size and streak into the kernel's units."""
        scales = np.broadcast_arrays(self.layout.alive, self.effects.rho**2, self.effects.lam**2)
        return np.array(scales, np.float32)[:, None]

    def differentiable_percepts(self, stimuli: "Tensor") -> "Tensor":
        # The kernel skips so much work that it is faster than the dense form is on a GPU.
        return super().differentiable_percepts(stimuli.cpu()).to(stimuli.device)

    def build_dense(self) -> "DenseBiphasic":
        from retina_cli.prosthesis.phosphenes.biphasic.dense import DenseBiphasic

        return DenseBiphasic(self.geometry, self.effects, self.layout.alive, self.resolution)
