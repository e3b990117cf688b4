"""From right and wrong answers at several sizes to a threshold and its interval."""

import numpy as np
from scipy.optimize import isotonic_regression

from retina_cli.prosthesis.evaluation.acuity.landolt import DIRECTIONS

# Halfway between guessing and being always right.
CRITERION = (1 + 1 / len(DIRECTIONS)) / 2
RESAMPLES = 1000


def threshold(sizes: np.ndarray, shares: np.ndarray) -> float:
    """Where the best rising curve through the shares of right answers meets the criterion.

    It is infinite, with its sign, if that lies beyond the rising `sizes`.
    """
    rising = isotonic_regression(shares).x
    above = int(np.searchsorted(rising, CRITERION))
    if above in (0, len(sizes)):
        return np.inf if above else -np.inf
    around = slice(above - 1, above + 1)
    return float(np.interp(CRITERION, rising[around], sizes[around]))


def interval(sizes: np.ndarray, right: np.ndarray, random: np.random.Generator) -> list[float]:
    """95%, by a bootstrap over the letters. `right` is each one's share, as (sizes, letters)."""
    shares = [random.choice(row, (RESAMPLES, len(row))).mean(axis=1) for row in right]
    found = [threshold(sizes, drawn) for drawn in np.transpose(shares)]
    return np.quantile(found, [0.025, 0.975], method="nearest").tolist()
