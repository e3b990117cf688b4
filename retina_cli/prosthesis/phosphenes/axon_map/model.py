"""The Axon Map as a phosphene model. numba and torch are imported only when a percept is due."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from retina_cli.core.storage.cache import Arrays
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.axon_map.geometry import Geometry, build_geometry
from retina_cli.prosthesis.phosphenes.base import PhospheneModel, Quantity

if TYPE_CHECKING:
    import torch

    from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

# Comparing a segment with the strongest so far costs about as much as this many multiplications.
COST_OF_A_COMPARISON = 10


class AxonMap(PhospheneModel):
    """An electrode excites the axons that pass it, so its phosphene streaks along their path.

    Each pixel shows the signed field of largest magnitude along its axon, which is not linear in
    the stimulus.

    References:
        Beyeler et al. (2019), "A model of ganglion axon pathways accounts for percepts elicited
        by retinal implants", as pulse2percept 0.11 implements it.
    """

    Constants = AxonMapConstants
    quantities = (Quantity("amplitude", "arbitrary"),)
    scales_with_stimulus = True
    constants: AxonMapConstants

    def build_tables(self) -> Arrays:
        return build_geometry(self.layout, self.constants, self.resolution)._asdict()

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(**self.tables)

    @property
    def multiplications(self) -> int:
        geometry = self.geometry
        comparisons = COST_OF_A_COMPARISON * geometry.sensitivity.size
        return geometry.mixing.size + geometry.basis.size + comparisons

    def percepts(self, stimuli: np.ndarray) -> np.ndarray:
        from retina_cli.prosthesis.phosphenes.axon_map import kernel

        out = np.empty((len(stimuli), self.resolution**2), np.float32)
        kernel.percepts(self.geometry, stimuli, out, winners=np.empty((0, 0, 0), np.float32))
        return out

    def differentiable_percepts(self, stimuli: "torch.Tensor") -> "torch.Tensor":
        from retina_cli.prosthesis.phosphenes.axon_map.gradients import KernelFunction

        if stimuli.is_cpu:
            return KernelFunction.apply(stimuli, self.geometry, self.resolution**2)
        return self._dense.to(stimuli.device)(stimuli)

    @cached_property
    def _dense(self) -> "DenseAxonMap":
        from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

        return DenseAxonMap(self.geometry, len(self.layout), self.resolution)
