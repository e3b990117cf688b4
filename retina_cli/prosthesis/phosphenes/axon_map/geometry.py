"""The Axon Map, factored for the kernels.

A pixel is the `sensitivity * field` of largest magnitude along its axon, and the field at an axon
segment is linear in the stimulus. Along a short block of segments the field is smooth, so the
block's electrode-by-segment matrix is `mixing @ basis`, of a rank far below either size.
"""

from typing import NamedTuple

import numpy as np

# Segments in a block: 64 stimuli's fields along them then fit the processor's fastest cache.
BLOCK = 48
# Each of three cuts moves a pixel by at most this times the largest amplitude.
TOLERANCE = 1e-6
# So a pixel below this times the largest amplitude is dark, and its winner a matter of rounding.
DARK = 3 * TOLERANCE


class Geometry(NamedTuple):
    blocks: np.ndarray
    """Where each block starts in basis, electrodes, mixing and reaches, and its count of segments.
    A last row ends them."""
    basis: np.ndarray
    """Each block's (rank, BLOCK) matrix, one below another."""
    electrodes: np.ndarray
    """The electrodes near each block."""
    mixing: np.ndarray
    """Each block's (near electrodes, rank) matrix, flattened. Zeros at the end fill a vector."""
    reaches: np.ndarray
    """Each stretch of a block that a pixel's axon follows: pixel, block, first segment, length."""
    sensitivity: np.ndarray
    """(reaches, BLOCK), and zero outside the stretch."""
    resting: np.ndarray
    """(pixels,): the reach and the segment that stand in for the winner of a dark pixel, as
    `reach * BLOCK + segment`. It is the one that the electrodes drive best, or -1 if none do."""
