"""A surround that differs from its centre in timing or in colour, which no single map can show."""

import numpy as np

from retina_cli.ganglion.filters.filter import Filter
from retina_cli.ganglion.filters.outlines import NARROWEST_SURROUND, WIDEST_SURROUND, Outline

WIDTHS = np.geomspace(NARROWEST_SURROUND, WIDEST_SURROUND, 9)
# A weaker one may be no more than a centre that is not quite Gaussian.
WEAKEST_SURROUND = 0.2


def centre_and_surround(cell: Filter, outline: Outline) -> tuple[np.ndarray, np.ndarray]:
    """(lags, channels) each: the total weights of the two Gaussians that best make up the filter.

    The surround's are zero unless they oppose the centre's.
    """
    offsets = np.indices(cell.maps.shape[1:3]).reshape(2, -1).T - outline.centre
    squares = ((offsets @ np.linalg.pinv(outline.covariance)) * offsets).sum(axis=1)
    maps = cell.maps.reshape(len(cell.maps), len(squares), -1)
    fits = []
    for width in WIDTHS if len(squares) > 4 else WIDTHS[:0]:
        shapes = np.exp(-squares / 2 / np.array([[1], [width**2]]))
        shapes /= shapes.sum(axis=1, keepdims=True)
        products = np.einsum("al,ask->slk", cell.courses, shapes @ maps)
        weights = np.tensordot(np.linalg.pinv(shapes @ shapes.T), products, 1)
        fits.append((np.sum(weights * products), weights))
    if fits:
        centre, surround = max(fits, key=lambda fit: fit[0])[1]
        main = centre[:, np.linalg.norm(centre, axis=0).argmax()]
        likeness = np.concatenate([np.correlate(each, main, "same") for each in surround.T])
        is_strong = np.linalg.norm(surround) > WEAKEST_SURROUND * np.linalg.norm(centre)
        if is_strong and -likeness.min() > likeness.max():
            return centre, surround
    shape = np.exp(-squares / 2)
    centre = np.einsum("al,ak->lk", cell.courses, shape @ maps)
    return centre, np.zeros_like(centre)
