"""Knowing a picture again by its content, after renaming, resizing or saving it in another format.

A sketch is 16 fixed random sums over a 16x16 thumbnail, and its contrast. Distances between
sketches follow those between thumbnails, and the picture cannot be got back from one. Runs store
sketches, so all but `TOLERANCE` is part of their format.
"""

import hashlib

import numpy as np

from retina_cli.prosthesis.data.framing import Frame

SIDE, SUMS = 16, 16
# Two pictures are the same if their thumbnails differ by less than this share of their contrast,
# plus a tenth of an 8-bit grey level.
TOLERANCE, ROUNDING = 0.02, 0.1 / 255

_BITS = np.frombuffer(hashlib.shake_128(b"sketch").digest(SIDE * SIDE * SUMS), np.uint8) % 2
# Scaled so that the distance between two sketches estimates the RMS difference of the thumbnails.
_SIGNS = ((2.0 * _BITS - 1) / (SIDE * SUMS**0.5)).reshape(SIDE * SIDE, SUMS).astype(np.float32)


def sketch(pictures: np.ndarray) -> np.ndarray:
    """(N, H, W) in [0, 1] to (N, SUMS + 1)."""
    thumbnails = Frame(SIDE, fit="stretch").place(pictures).reshape(len(pictures), -1)
    return np.column_stack([thumbnails @ _SIGNS, thumbnails.std(axis=1)]).astype(np.float32)


def found_among(sketches: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `sketches` are of a picture that `known` holds."""
    from scipy.spatial import KDTree

    reach = TOLERANCE * sketches[:, -1] + ROUNDING
    distances, _ = KDTree(known).query(sketches, distance_upper_bound=reach.max())
    return distances < reach
