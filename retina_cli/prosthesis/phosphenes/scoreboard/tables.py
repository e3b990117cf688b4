"""The scoreboard's electrode-by-pixel matrix of Gaussians, in the form that is quickest to apply.

A small one is kept whole, and one of narrow phosphenes is sparse. Otherwise it goes through a
lattice: a Gaussian is the convolution of two narrower ones, and a sum over a fine enough lattice
gives that integral to rounding. The cost then grows with electrodes plus pixels, not their product.
"""

import numpy as np

from retina_cli.core.storage.cache import Arrays
from retina_cli.prosthesis.phosphenes.layout import Layout

# In multiples of rho. A Gaussian is below 2e-8 beyond its reach, and the lattice errs by 2e-7.
REACH, SPACING = 6.0, 0.55
# Lattice nodes along each side of the window around a pixel or an electrode.
WINDOW = 16
# Products of smaller factors can be subnormal, which Intel processors multiply very slowly.
NEGLIGIBLE = 1e-8
# A larger matrix leaves the processor's caches, and one stimulus then waits for memory.
MOST_DENSE_ENTRIES, MOST_SPARSE_ENTRIES = 1 << 20, 1 << 21
# Measured in a batch, as multiples of the cost of one entry of a dense matrix.
COST_OF_A_SPARSE_ENTRY, COST_OF_A_WINDOW, COST_OF_A_NODE = 6, 600, 4
WAITING_FOR_MEMORY = 5


def build_tables(layout: Layout, rho: float, resolution: int) -> Arrays:
    """`pixel_microns`, and the arrays of one form."""
    from pulse2percept.topography.retina import Watson2014Map
    from scipy.spatial import KDTree

    x, y = Watson2014Map().dva_to_ret(*layout.pixel_degrees(resolution))
    microns = np.column_stack([x.ravel(), y.ravel()])
    pixels, electrodes = np.flatnonzero(layout.needed(resolution)), np.flatnonzero(layout.alive)
    sources, targets = layout.microns / rho, microns / rho
    pixels = pixels[_within_reach(targets[pixels], sources[electrodes])]
    electrodes = electrodes[_within_reach(sources[electrodes], targets[pixels])]
    sources, targets = sources[electrodes], targets[pixels]

    source_tree = KDTree(sources)
    # Counting every pair would take longer than all the rest.
    sample = np.random.default_rng(0).permutation(targets)[:1000]
    neighbours = source_tree.query_ball_point(sample, REACH, return_length=True)
    pairs = neighbours.sum() / max(len(sample), 1) * len(targets)
    points = np.concatenate([sources, targets])
    nodes = np.prod(np.ptp(points, axis=0) / SPACING + WINDOW) if len(points) else np.inf
    entries = len(layout) * len(microns)
    dense = entries if entries <= MOST_DENSE_ENTRIES else np.inf
    sparse = COST_OF_A_SPARSE_ENTRY * (pairs + len(layout) + len(microns))
    sparse *= WAITING_FOR_MEMORY if pairs > MOST_SPARSE_ENTRIES else 1
    lattice = COST_OF_A_WINDOW * len(points) + COST_OF_A_NODE * nodes

    tables = {"pixel_microns": microns}
    if lattice < min(dense, sparse):
        return {**tables, **_lattice(points, electrodes, pixels)}
    near = source_tree.sparse_distance_matrix(KDTree(targets), REACH, output_type="ndarray")
    rows, columns = electrodes[near["i"]].astype(np.int32), pixels[near["j"]].astype(np.int32)
    values = np.exp(-(near["v"] ** 2) / 2).astype(np.float32)
    if sparse < dense:
        return tables | {"rows": rows, "columns": columns, "values": values}
    matrix = np.zeros((len(layout), len(microns)), np.float32)
    matrix[rows, columns] = values
    return tables | {"matrix": matrix}


def _within_reach(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each point is near the rectangle that holds the others."""
    low, high = others.min(axis=0, initial=np.inf), others.max(axis=0, initial=-np.inf)
    return ((points > low - REACH) & (points < high + REACH)).all(axis=1)


def _lattice(points: np.ndarray, electrodes: np.ndarray, pixels: np.ndarray) -> Arrays:
    """`points` holds the places of the electrodes and then of the pixels, in multiples of rho."""
    corners, fractions = np.divmod((points - points.min(axis=0)) / SPACING, 1)
    offsets = np.arange(WINDOW, dtype=np.float32) - (WINDOW // 2 - 1)
    distances = (offsets - fractions.astype(np.float32)[..., None]) * SPACING
    weights = np.exp(-(distances**2)) * float(np.sqrt(SPACING / np.sqrt(np.pi / 2)))
    weights[weights < NEGLIGIBLE] = 0
    windows = np.column_stack([np.r_[electrodes, pixels], corners]).astype(np.int32)
    return {
        "lattice_shape": corners.max(axis=0).astype(np.int64) + WINDOW,
        "electrode_windows": windows[: len(electrodes)],
        "electrode_weights": weights[: len(electrodes)],
        "pixel_windows": windows[len(electrodes) :],
        "pixel_weights": weights[len(electrodes) :],
    }
