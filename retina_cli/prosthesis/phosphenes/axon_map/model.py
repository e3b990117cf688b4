"""The Axon Map as a phosphene model. numba and torch are imported only when a percept is due."""

from functools import cache, cached_property
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from retina_cli.core.storage.cache import Arrays
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.axon_map.geometry import Geometry
from retina_cli.prosthesis.phosphenes.base import KernelModel, PullBack, Quantity
from retina_cli.prosthesis.phosphenes.blending import blended

if TYPE_CHECKING:
    from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

# Comparing a segment with the strongest so far costs about as much as this many multiplications.
COST_OF_A_COMPARISON = 10
# Up to this many stimuli are done sooner one by one than as one group along the vector lanes.
FEW = 10


class AxonMap(KernelModel):
    """An electrode excites the axons that pass it, so its phosphene streaks along their path.

    Each pixel shows the signed field of largest magnitude along its axon, which is not linear in
    the stimulus. Its gradient is that of the winning segment. A dark pixel has none, and takes the
    gradient of the segment that the electrodes drive best, so that a search can start from zero.

    References:
        Beyeler et al. (2019), "A model of ganglion axon pathways accounts for percepts elicited
        by retinal implants", as pulse2percept 0.11 implements it.
    """

    Constants = AxonMapConstants
    quantities = (Quantity("amplitude", "arbitrary"),)
    scales_with_stimulus = True
    constants: AxonMapConstants

    def build_tables(self) -> Arrays:
        from retina_cli.prosthesis.phosphenes.axon_map.building import build_geometry
        from retina_cli.prosthesis.phosphenes.axon_map.routes import stranded, trace_routes
        from retina_cli.prosthesis.phosphenes.axon_map.sources import electrode_sources

        layout, constants = self.layout, self.constants
        routes = trace_routes(layout, constants, self.resolution)
        sources = electrode_sources(layout, constants.rho_um)
        needed = layout.needed(self.resolution)
        geometry = build_geometry(routes, sources, constants.lambda_um, needed)
        beyond = stranded(routes, layout, self.resolution)
        return geometry._asdict() | {"blending": routes.blending, "stranded": beyond}

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(*(self.tables[name] for name in Geometry._fields))

    @property
    def multiplications(self) -> int:
        geometry = self.geometry
        comparisons = COST_OF_A_COMPARISON * int(geometry.reaches[:, 3].sum())
        return geometry.mixing.size + geometry.basis.size + comparisons

    def percepts(self, stimuli: np.ndarray) -> np.ndarray:
        percepts, _ = _kernel(len(stimuli) <= FEW).percepts(self.geometry, stimuli, False)
        return blended(self.tables["blending"], percepts)

    def linearised(self, stimuli: np.ndarray) -> tuple[np.ndarray, PullBack]:
        kernel, blending = _kernel(len(stimuli) <= FEW), self.tables["blending"]
        percepts, winners = kernel.percepts(self.geometry, stimuli, True)
        shape, percepts_shape = stimuli.shape, percepts.shape

        def pull_back(upstream: np.ndarray) -> np.ndarray:
            # The kernels check neither types nor bounds.
            upstream = np.ascontiguousarray(upstream, np.float32).reshape(percepts_shape)
            out = np.empty(shape, np.float32)
            kernel.gradients(self.geometry, blended(blending.T, upstream), winners, out)
            return out

        return blended(blending, percepts), pull_back

    def build_dense(self) -> "DenseAxonMap":
        from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

        return DenseAxonMap(self.geometry, len(self.layout), self.tables["blending"])


@cache
def _kernel(few: bool) -> ModuleType:
    from retina_cli.prosthesis.phosphenes.axon_map import batch_kernel, single_kernel

    return single_kernel if few else batch_kernel
