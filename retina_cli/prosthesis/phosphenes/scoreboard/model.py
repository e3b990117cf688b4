"""The scoreboard as a phosphene model. numba and torch are imported only if they are needed."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from retina_cli.core.storage.cache import Arrays
from retina_cli.prosthesis.phosphenes.base import (
    KernelModel,
    PhospheneConstants,
    PullBack,
    Quantity,
)
from retina_cli.prosthesis.phosphenes.scoreboard.tables import (
    COST_OF_A_SPARSE_ENTRY,
    COST_OF_A_WINDOW,
    build_tables,
)

if TYPE_CHECKING:
    from retina_cli.prosthesis.phosphenes.scoreboard.dense import DenseScoreboard


class LinearMap(NamedTuple):
    forward: Callable[[np.ndarray], np.ndarray]
    transposed: PullBack
    multiplications: int


class Scoreboard(KernelModel):
    """Each electrode gives a round Gaussian phosphene, and the phosphenes add.

    References:
        Beyeler et al. (2019), "A model of ganglion axon pathways accounts for percepts elicited
        by retinal implants", as pulse2percept 0.11 implements it.
    """

    Constants = PhospheneConstants
    quantities = (Quantity("amplitude", "arbitrary"),)
    scales_with_stimulus = True

    def build_tables(self) -> Arrays:
        return build_tables(self.layout, self.constants.rho_um, self.resolution)

    @property
    def multiplications(self) -> int:
        return self._map.multiplications

    def percepts(self, stimuli: np.ndarray) -> np.ndarray:
        return self._map.forward(stimuli)

    def linearised(self, stimuli: np.ndarray) -> tuple[np.ndarray, PullBack]:
        return self._map.forward(stimuli), self._map.transposed

    @cached_property
    def _map(self) -> LinearMap:
        tables, shape = self.tables, (len(self.layout), self.resolution**2)
        if "matrix" in tables:
            matrix = tables["matrix"]
            return LinearMap(matrix.__rmatmul__, matrix.T.__rmatmul__, matrix.size)
        return (_sparse_map if "values" in tables else _lattice_map)(tables, *shape)

    def build_dense(self) -> "DenseScoreboard":
        from retina_cli.prosthesis.phosphenes.scoreboard.dense import DenseScoreboard

        return DenseScoreboard(self.layout, self.tables["pixel_microns"], self.constants.rho_um)


def _sparse_map(tables: Arrays, electrodes: int, pixels: int) -> LinearMap:
    from scipy.sparse import csr_array

    from retina_cli.prosthesis.phosphenes.scoreboard.kernel import sparse_product

    matrix = csr_array(
        (tables["values"], (tables["rows"], tables["columns"])), (electrodes, pixels)
    )
    forward, transposed = (
        partial(sparse_product, starts=form.indptr, rows=form.indices, entries=form.data)
        for form in (matrix.tocsc(), matrix)
    )
    return LinearMap(forward, transposed, COST_OF_A_SPARSE_ENTRY * matrix.nnz + pixels)


def _lattice_map(tables: Arrays, electrodes: int, pixels: int) -> LinearMap:
    from retina_cli.prosthesis.phosphenes.scoreboard.kernel import Points, blur

    sources = Points(electrodes, tables["electrode_windows"], tables["electrode_weights"])
    targets = Points(pixels, tables["pixel_windows"], tables["pixel_weights"])
    through = partial(blur, lattice=tuple(tables["lattice_shape"].tolist()))
    return LinearMap(
        partial(through, sources=sources, targets=targets),
        partial(through, sources=targets, targets=sources),
        COST_OF_A_WINDOW * (len(sources.windows) + len(targets.windows)),
    )
