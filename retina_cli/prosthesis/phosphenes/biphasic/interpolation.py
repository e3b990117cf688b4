"""The field along a piece of a bundle, from its values at a few of the piece's segments."""

from functools import cache

import numpy as np

PIECE = 32
"""Segments in a piece."""
# For each scheme, its number of nodes and the narrowest Gaussian that it is fitted to, in segments.
SCHEMES = ((6, 28.0), (7, 19.0), (8, 14.0), (9, 11.0), (10, 9.0), (12, 6.5), (14, 5.0), (18, 3.4))
# The error allowed, as a share of a phosphene's brightness.
TOLERANCE = 2e-5
# Multiples of a scheme's width at which each piece is tried, widest first.
TRIALS = (3.0, 1.8, 1.35, 1.15, 1.0)


@cache
def schemes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each scheme's number of nodes, its nodes, and its (nodes, PIECE) weights, padded.

    A last scheme has a node at every segment.
    """
    counts = np.array([count for count, _ in SCHEMES] + [PIECE])
    nodes = np.tile(np.arange(PIECE), (len(counts), 1))
    weights = np.tile(np.eye(PIECE, dtype=np.float32), (len(counts), 1, 1))
    for scheme, (count, narrowest) in enumerate(SCHEMES):
        # Between Chebyshev's nodes and even ones, as suits a function of limited bandwidth.
        even = np.linspace(-1, 1, count)
        crowding = 1.0 - 0.022 * count
        places = crowding * np.sin(even * np.pi / 2) + (1 - crowding) * even
        chosen = np.rint((places + 1) * (PIECE - 1) / 2 + 1e-6).astype(int)
        widths = narrowest * np.array([1, 1.2, 1.6, 2.5, 5, 20])[:, None, None]
        centres = PIECE / 2 + (PIECE / 2 + 4 * widths) * np.linspace(-1, 1, 81)[:, None]
        gaussians = np.exp(-0.5 * ((np.arange(PIECE) - centres) / widths) ** 2).reshape(-1, PIECE)
        nodes[scheme, :count] = chosen
        weights[scheme, :count] = np.linalg.lstsq(gaussians[:, chosen], gaussians, rcond=None)[0]
    return counts, nodes, weights


def narrowest_widths(pieces: np.ndarray) -> np.ndarray:
    """(pieces, PIECE, 2) to (pieces, schemes): the narrowest Gaussian that each can interpolate.

    Bundles curve, and bend at the vertical meridian, so this is measured with Gaussians placed
    along each piece and to either side of it. It is infinite where even wide ones fail.
    """
    counts, nodes, weights = schemes()
    places = (pieces[..., 0] + 1j * pieces[..., 1]).T
    step = np.maximum(np.abs(np.diff(places, axis=0)).mean(axis=0), 1e-3)
    heading = np.exp(1j * np.angle(places[-1] - places[0]))
    places = ((places - places[PIECE // 2]) / (step * heading)).astype(np.complex64)
    anchors = places[[0, 5, 10, 14, 17, 21, 26, 31]]
    sides = np.array([1j, -1j, 0, 1j, -1j, 0, 1j, -1j], np.complex64)[:, None]
    widths = np.zeros((len(pieces), len(counts)))
    widths[:, :-1] = np.inf
    for scheme, (count, narrowest) in enumerate(SCHEMES):
        residual = -np.eye(PIECE, dtype=np.float32)
        residual[:, nodes[scheme, :count]] += weights[scheme, :count].T
        passed = np.ones(len(pieces), bool)
        for width in narrowest * np.array(TRIALS, np.float32):
            centres = anchors + sides * width
            squares = np.square(places.real[:, None] - centres.real)
            squares += np.square(places.imag[:, None] - centres.imag)
            gaussians = np.exp(np.maximum(squares * (-0.5 / width**2), -40))
            errors = np.abs(residual @ gaussians.reshape(PIECE, -1))
            passed &= errors.reshape(squares.shape).max(axis=(0, 1)) < TOLERANCE
            widths[passed, scheme] = width * step[passed]
    return widths
