"""What drives the axons: Gaussians of one width."""

from typing import NamedTuple

import numpy as np

from retina_cli.prosthesis.phosphenes.layout import Layout


class Sources(NamedTuple):
    microns: np.ndarray
    """(2, sources): x and y on the retina."""
    strength: np.ndarray
    """The height of each one's Gaussian."""
    sigma: float


def electrode_sources(layout: Layout, rho: float) -> Sources:
    # Rounded as pulse2percept rounds them.
    microns = np.ascontiguousarray(layout.microns.T.astype(np.float32), np.float64)
    return Sources(microns, layout.alive.astype(np.float64), rho)
