"""The five numbers that stand for a phosphene, whether it was drawn or predicted."""

import numpy as np

# The centre in degrees, the logarithms of the area in square degrees and of length over width,
# and the long axis in radians, anticlockwise from the right. Any may be NaN, for unknown.
X, Y, AREA, ELONGATION, ORIENTATION = range(DESCRIPTORS := 5)


def from_moments(moments: np.ndarray, pixel_deg: np.ndarray) -> np.ndarray:
    """(N, 6) sums over the ink of 1, x, y, x², y² and xy, to shapes (N, 5)."""
    x, y, xx, yy, xy = moments[:, 1:].T / moments[:, 0]
    # A pixel is a small rectangle, not a point.
    xx, yy, xy = (
        xx - x * x + pixel_deg[0] ** 2 / 12,
        yy - y * y + pixel_deg[1] ** 2 / 12,
        xy - x * y,
    )
    mean, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    elongation = 0.5 * np.log((mean + half_gap) / (mean - half_gap))
    area = np.log(moments[:, 0] * pixel_deg.prod())
    return np.column_stack([x, y, area, elongation, 0.5 * np.arctan2(2 * xy, xx - yy)])


def difference(shapes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """An orientation comes round again after half a turn."""
    gaps = shapes - others
    gaps[..., ORIENTATION] = (gaps[..., ORIENTATION] + np.pi / 2) % np.pi - np.pi / 2
    return gaps


def mirrored(shapes: np.ndarray, axis: int) -> np.ndarray:
    signs = np.ones(DESCRIPTORS)
    signs[[axis, ORIENTATION]] = -1
    return shapes * signs


def half_axes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In degrees, the long and the short one of the ellipse that has each shape."""
    radius = np.exp(shapes[..., AREA] / 2) / np.sqrt(np.pi)
    stretch = np.exp(np.nan_to_num(shapes[..., ELONGATION]) / 2)
    return radius * stretch, radius / stretch
