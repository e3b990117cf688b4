"""The field over a tile of neighbouring bundles, from its values at a few of their segments.

A tile is a grid, of bundles by steps along them. The field is worked out where some of the bundles
meet some of the steps, and interpolated across the bundles and then along them.
"""

from typing import NamedTuple

import numpy as np

BUNDLES, STEPS = 32, 32
"""The sides of a tile."""
AT_THRESHOLD = 2
"""The scheme that just takes a phosphene at threshold, which is 0.85 rho wide at 0.45 ms."""
WIDTHS = 0.84 * np.sqrt(2) ** (AT_THRESHOLD - np.arange(7))
"""The narrowest phosphene that each scheme takes, in multiples of rho."""
# The root of the squared errors' sum over a line of the tile, as a share of a phosphene's peak.
# The error at any one segment is several times smaller.
TOLERANCE = 1e-4


class Scheme(NamedTuple):
    """The field over the tile is `across.T @ (the field at nodes) @ along`."""

    nodes: np.ndarray
    """(some bundles, some steps, 2)"""
    across: np.ndarray
    along: np.ndarray


def fit_schemes(tile: np.ndarray, rho: float) -> list[Scheme]:
    """For (bundles, STEPS, 2) microns, a scheme for each of `WIDTHS`, then one that is exact."""
    across, along = _choose(tile.swapaxes(0, 1), rho), _choose(tile, rho)
    return [
        Scheme(tile[bundles][:, steps], across_weights, along_weights)
        for (bundles, across_weights), (steps, along_weights) in zip(across, along, strict=True)
    ]


def _choose(lines: np.ndarray, rho: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each width, places that serve all of (lines, places, 2), and their weights."""
    from scipy.linalg import lapack

    x, y = np.ascontiguousarray(lines.transpose(2, 0, 1)) / (2 * rho * WIDTHS[0])
    # Over all the centres that a Gaussian might have, this is how two places' values correlate.
    correlation = np.exp(-((x[:, None] - x[..., None]) ** 2 + (y[:, None] - y[..., None]) ** 2))
    choices, count = [], lines.shape[1]
    for _ in WIDTHS:
        # Pivoting adds the place that is predicted worst, until none is off by the tolerance.
        factor, order, rank, _ = lapack.dpstrf(correlation.sum(axis=0), TOLERANCE**2)
        weights = np.empty((rank, count))
        weights[:, order - 1] = lapack.dtrtrs(factor[:rank, :rank], np.triu(factor[:rank]))[0]
        choices.append((order[:rank] - 1, weights))
        correlation *= correlation  # That of the next width.
    return [*choices, (np.arange(count), np.eye(count))]
