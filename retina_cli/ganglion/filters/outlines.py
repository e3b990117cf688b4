"""The ellipse and surround of a receptive field's map, by fitting a difference of Gaussians."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from retina_cli.ganglion.filters.places import Place, size_of

# A surround is this many times as wide as its centre, and at most this share of its height.
NARROWEST_SURROUND, WIDEST_SURROUND, HIGHEST_SURROUND = 1.8, 6.0, 0.5
# The surround is kept if it takes away this share of what a single Gaussian leaves unexplained.
SURROUND_GAIN = 0.04
FAINTEST_SURROUND = 0.002
# No field is narrower than the pixel that it lies in.
NARROWEST_CENTRE = 12**-0.5
MOST_PIXELS_A_SIZE = 2.5


class Outline(NamedTuple):
    centre: np.ndarray
    covariance: np.ndarray
    """(2, 2), and zero along a side that is one pixel long."""
    surround: float
    """Its total weight within the frame, over the centre's."""

    @property
    def place(self) -> Place:
        return Place(self.centre[0], self.centre[1], size_of(self.covariance))


def fit_outline(image: np.ndarray, near: Place, with_surround: bool = True) -> Outline:
    """`image` (H, W) has a centre of either sign, close to `near`."""
    sides = np.array(image.shape) > 1
    if not sides.any():
        return Outline(np.zeros(2), np.zeros((2, 2)), 0.0)
    fit = _Fit(image, near, 9 if with_surround else 4)
    blob = fit.parts(np.zeros(6))[0]
    height = blob @ fit.values / (blob @ blob)
    best, misfit = fit.solve(np.array([0, 0, 0, 0, 0, height]))
    surround = 0.0
    if with_surround:
        both, left = fit.solve(np.append(best, [-1.0, -1.0]))
        centre, outer = fit.parts(both)
        # A surround that nowhere outweighs the centre may be just a centre of another shape.
        if left < (1 - SURROUND_GAIN) * misfit and (outer - centre).max() > FAINTEST_SURROUND:
            best, surround = both, float(outer.sum() / max(centre.sum(), 1e-30))
    root = _root(best) / near.size
    variances, axes = np.linalg.eigh(np.linalg.inv(root.T @ root))
    variances = variances.clip(NARROWEST_CENTRE**2, max(image.shape) ** 2)
    return Outline(
        (near[:2] + near.size * best[:2]).clip(0, np.array(image.shape) - 1),
        (axes * variances) @ axes.T * np.outer(sides, sides),
        surround,
    )


def _root(parameters: np.ndarray) -> np.ndarray:
    """The matrix that turns the ellipse into a unit circle."""
    first, second = np.exp(parameters[2:4].clip(-4, 4))
    return np.array([[first, parameters[4]], [0, second]])


class _Fit:
    """The parameters are the centre's row and column, three for its ellipse and its height, and
    then the surround's height and width. Lengths are in sizes of `near`, and from it."""

    def __init__(self, image: np.ndarray, near: Place, reach: float) -> None:
        step = max(1, int(near.size / MOST_PIXELS_A_SIZE))
        axes = [np.arange(round(near[axis]) % step, image.shape[axis], step) for axis in (0, 1)]
        offsets = np.stack(np.meshgrid(*axes, indexing="ij")).reshape(2, -1).T - near[:2]
        inside = np.hypot(*offsets.T) <= reach * near.size + 1
        self._points = offsets[inside].T / near.size
        self.values = image[np.ix_(*axes)].ravel()[inside].astype(np.float64)
        self.values /= np.abs(self.values).max() or 1

    def squared_distance(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each pixel from the centre, and its derivatives by the first five parameters."""
        root, (y, x) = _root(parameters), self._points - parameters[:2, None]
        u, v = root[0, 0] * y + root[0, 1] * x, root[1, 1] * x
        by_row, by_column = -u * root[0, 0], -u * root[0, 1] - v * root[1, 1]
        return u * u + v * v, 2 * np.array([by_row, by_column, u * root[0, 0] * y, v * v, u * x])

    def parts(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares, (share, width) = self.squared_distance(parameters)[0], _surround(parameters)
        return np.exp(-squares / 2), share * np.exp(-squares / (2 * width**2))

    def solve(self, start: np.ndarray) -> tuple[np.ndarray, float]:
        # A faint pull towards the start settles what the pixels cannot, such as a bar's height.
        pull = 2e-3 * np.eye(len(start))

        def residuals(parameters: np.ndarray) -> np.ndarray:
            centre, outer = self.parts(parameters)
            errors = parameters[5] * (centre - outer) - self.values
            return np.append(errors, pull @ (parameters - start))

        def derivatives(parameters: np.ndarray) -> np.ndarray:
            (squares, slopes), (_, width) = self.squared_distance(parameters), _surround(parameters)
            (centre, outer), height = self.parts(parameters), parameters[5]
            rows = [*(height * (outer / width**2 - centre) / 2 * slopes), centre - outer]
            if len(parameters) > 6:
                high, wide = special.expit(parameters[6:])
                growth = (WIDEST_SURROUND - NARROWEST_SURROUND) * wide * (1 - wide)
                rows += [
                    -height * outer * (1 - high),
                    -height * outer * squares / width**3 * growth,
                ]
            return np.hstack([rows, pull])

        found, _, report, *_ = optimize.leastsq(
            residuals, start, (), derivatives, True, col_deriv=True, ftol=1e-3, maxfev=40
        )
        return found, float(np.square(report["fvec"]).sum())


def _surround(parameters: np.ndarray) -> tuple[float, float]:
    """Its height and width, as multiples of the centre's."""
    high, wide = special.expit(parameters[6:]) if len(parameters) > 6 else (0.0, 0.0)
    width = NARROWEST_SURROUND + (WIDEST_SURROUND - NARROWEST_SURROUND) * wide
    return HIGHEST_SURROUND * high, width
