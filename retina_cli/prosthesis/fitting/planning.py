"""Which electrodes to draw next."""

import numpy as np

from retina_cli.core.reporting.records import Record
from retina_cli.prosthesis.fitting.posterior import Fit, Posterior
from retina_cli.prosthesis.fitting.prediction import ANATOMY, PLACE, ROTATION, Predictor
from retina_cli.prosthesis.fitting.scatter import variances_of
from retina_cli.prosthesis.fitting.shapes import AREA, ORIENTATION, difference

# An electrode's place and spread. The anatomy matters only through them.
WANTED = slice(ROTATION + 1)
# Plausible patients, and how many times over their departures from a straight line count as noise.
DRAWS, CAUTION = 80, 4


def next_electrodes(fit: Fit, found: Posterior, count: int) -> list[Record]:
    """In turn, the one that narrows the intervals most, if it is drawn as often as is usual here.

    Drawing an electrode again helps less, since it cannot average out that electrode's misfit.
    """
    drawn, predict, layout = fit.drawn, fit.predict, fit.predict.layout
    candidates = np.flatnonzero(predict.patient.electrode_limits.usable)
    pulses = np.tile(np.median(drawn.pulses, axis=0), (len(candidates), 1))
    shapes = predict(found.unknowns, candidates, pulses)
    slopes, unexplained = _slopes_over_posterior(predict, found, candidates, pulses)
    # A descriptor that the table never gives will not come with new drawings either.
    usual = np.where(drawn.counts.any(axis=0), drawn.counts.max(axis=1).mean(), 0)
    before = np.zeros((len(layout), shapes.shape[1]))
    np.add.at(before, drawn.electrodes, drawn.counts)
    old, new = (
        1 / (variances_of(shapes, counts, drawn.scatter) + found.misfit**2 + unexplained)
        for counts in (before[candidates], before[candidates] + usual)
    )
    rows = slopes * np.sqrt(new - old)[..., None]
    covariance, chosen = found.covariance, []
    free = np.flatnonzero(fit.prior[WANTED])
    for _ in range(min(count, len(candidates)) if len(free) else 0):
        pulled = rows @ covariance
        gains = np.linalg.solve(pulled @ rows.mT + np.eye(rows.shape[1]), pulled)
        narrowed = covariance - pulled.mT @ gains
        widths = np.sqrt(narrowed[:, free, free] / found.covariance[free, free]).mean(axis=1)
        best = int(widths.argmin())
        name, covariance = str(layout.names[candidates[best]]), narrowed[best]
        chosen.append({"next": name, "interval_change": float(widths[best] - 1)})
        candidates, rows = np.delete(candidates, best), np.delete(rows, best, axis=0)
    return chosen


def _slopes_over_posterior(
    predict: Predictor, found: Posterior, electrodes: np.ndarray, pulses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The straight line through predictions for plausible patients, and their variance about it.

    The slope at the best guess alone would favour any electrode that it puts on the meridian.
    """
    moves = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(found.unknowns)), found.covariance, DRAWS, method="eigh"
    )
    moves[:, found.covariance.diagonal() == 0] = 0
    centre = predict(found.unknowns, electrodes, pulses)
    changes = [
        difference(predict(found.unknowns + move, electrodes, pulses), centre) for move in moves
    ]
    flat = np.nan_to_num(changes).reshape(DRAWS, -1)
    flat, moves = flat - flat.mean(axis=0), moves - moves.mean(axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(moves, flat)
    slopes = np.ascontiguousarray(slopes)
    # What a streak's size tells of the pose comes in jumps, which mislead a fit to few drawings.
    slopes.reshape(-1, *centre.shape)[PLACE.start : ANATOMY.stop, :, AREA:ORIENTATION] = 0
    unexplained = np.square(flat - moves @ slopes).sum(axis=0) / (DRAWS - rank - 1)
    return slopes.T.reshape(*centre.shape, -1), CAUTION * unexplained.reshape(centre.shape)
