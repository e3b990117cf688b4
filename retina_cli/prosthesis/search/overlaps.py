"""How far the phosphenes of any two electrodes coincide."""

import numpy as np
from scipy.spatial import KDTree

from retina_cli.prosthesis.search.descent import Overlaps

# Overlaps weaker than this are left out.
WEAKEST = 0.01
# The matrix keeps about this many entries in all, but no fewer than so many for an electrode.
ENTRIES, FEWEST_NEIGHBOURS = 200_000, 48


def overlaps_of(microns: np.ndarray, rho_um: float) -> Overlaps:
    """Two Gaussians of width rho overlap by exp(-distance² / 4 rho²), wherever an axon meets them.

    What is left out is added to the diagonal, so that the model never understates the error.
    """
    tree, count = KDTree(microns), len(microns)
    most = min(count, max(FEWEST_NEIGHBOURS, ENTRIES // count))
    reach = 2 * rho_um * np.sqrt(-np.log(WEAKEST))
    if most < count:
        reach = min(reach, np.median(tree.query(microns, [most])[0]))
    pairs = tree.query_pairs(reach, output_type="ndarray")
    rows, columns = np.concatenate([pairs, pairs[:, ::-1]]).T

    def strength(offsets: np.ndarray) -> np.ndarray:
        return np.exp(-np.square(offsets).sum(axis=-1) / (4 * rho_um**2))

    strengths = strength(microns[rows] - microns[columns])
    order = np.lexsort([-strengths, rows])
    # Far electrodes are counted in rings, which is quick for any number of them.
    rings = np.linspace(reach, max(reach, 7 * rho_um), 17)
    within = [tree.query_ball_point(microns, radius, return_length=True) for radius in rings]
    left_out = strength(rings[:-1, None]) @ np.diff(within, axis=0)
    return Overlaps(
        starts=np.append(0, np.bincount(rows, minlength=count).cumsum()),
        neighbours=columns[order].astype(np.int32),
        strengths=strengths[order].astype(np.float32),
        diagonal=(1 + left_out).astype(np.float32),
    )
