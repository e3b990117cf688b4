"""Knowing a picture again by its content, after renaming, resizing or saving it in another format.

A sketch is 16 fixed random sums over a 16x16 thumbnail, and its contrast. Distances between
sketches follow those between thumbnails, and the picture cannot be got back from one. Runs store
sketches, so how they are made is part of the run format.
"""

import hashlib

import numpy as np

from retina_cli.prosthesis.data.framing import Frame

SIDE, SUMS = 16, 16
# Two pictures are surely the same if their thumbnails differ by less than the first share of their
# contrast. Shrinking or compressing a picture can move it by up to the second.
SURE, POSSIBLE = 0.02, 0.25
# In between, a match must be this much nearer than the known picture's own nearest neighbour is.
STANDS_OUT = 0.3
ROUNDING = 0.1 / 255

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

    tree = KDTree(known := np.unique(known, axis=0))
    distances, nearest = tree.query(sketches)
    to_its_neighbour = tree.query(known[nearest], k=[2])[0][:, 0]
    sure, possible = (share * sketches[:, -1] + ROUNDING for share in (SURE, POSSIBLE))
    return distances < np.clip(STANDS_OUT * to_its_neighbour, sure, possible)
