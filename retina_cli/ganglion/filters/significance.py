"""Whether a cell answers the movie at all, judged on frames that nothing was fitted to."""

import numpy as np
from scipy import fft

from retina_cli.ganglion.filters.excerpts import persistence

SHIFTS = 1999
# Of cells that ignore the movie, this share is taken to have a field.
LEVEL = 0.005
FEWEST_BLOCKS, MOST_BLOCKS, HISTORIES_A_BLOCK = 6, 32, 6


def shift_test(predicted: np.ndarray, recorded: np.ndarray, history: int) -> float:
    """The chance that shifted responses go with the prediction as well as the recorded ones do.

    The bins are cut into blocks. Each block loses its trend, so drift counts for nothing, and is
    rotated by its own random amount, so a movie that repeats itself cannot fall back into step.
    """
    # Taking off what lingers from the last bin makes the test far keener on slow traces.
    lingering = persistence(recorded[None])[0]
    pair = np.stack([predicted, recorded]).astype(np.float64)
    pair = pair[:, 1:] - lingering * pair[:, :-1]
    pair = pair.compress(np.isfinite(pair[0] + pair[1]), axis=1)
    count = np.clip(pair.shape[1] // (HISTORIES_A_BLOCK * history), FEWEST_BLOCKS, MOST_BLOCKS)
    if (length := pair.shape[1] // count) < 4 or not np.ptp(pair, axis=1).all():
        return 1.0
    length = fft.prev_fast_len(length, real=True) if length > 200 else length
    blocks = pair[:, : count * length].reshape(2, count, length)
    trend = np.linalg.qr(np.vander(np.arange(length), 2))[0]
    ours, theirs = fft.rfft(blocks - blocks @ trend @ trend.T)
    products = fft.irfft(ours.conj() * theirs, length)
    shifts = np.random.default_rng(0).integers(length, size=(count, SHIFTS))
    shifted = np.take_along_axis(products, shifts, axis=1).sum(axis=0)
    return float(1 + np.sum(shifted >= products[:, 0].sum())) / (1 + SHIFTS)
