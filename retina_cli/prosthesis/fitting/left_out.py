"""How well the fit predicts electrodes that it has not seen, beside simpler guesses."""

import numpy as np

from retina_cli.core.reporting.records import Record
from retina_cli.prosthesis.fitting.posterior import Fit, Posterior
from retina_cli.prosthesis.fitting.prediction import round_shapes
from retina_cli.prosthesis.fitting.scatter import MeanDrawings
from retina_cli.prosthesis.fitting.shapes import AREA, ELONGATION, ORIENTATION, difference

SCORED = {"orientation": ORIENTATION, "area": AREA, "elongation": ELONGATION}
# With more electrodes than this, several are left out at a time.
MOST_FOLDS = 30
# Below this length over width, the orientation of a mean drawing is chance, and is not scored.
NEARLY_ROUND = 1.5


def left_out_scores(fit: Fit, found: Posterior) -> list[Record]:
    drawn, predict = fit.drawn, fit.predict
    folds = np.unique(drawn.electrodes, return_inverse=True)[1] % MOST_FOLDS
    model = predict.patient.model
    guesses = {name: np.empty_like(drawn.shapes) for name in (model, "scoreboard", "mean drawing")}
    discs = round_shapes(predict.sources(found.unknowns, drawn.electrodes, drawn.pulses))
    for out in (folds == fold for fold in range(folds.max() + 1)):
        seen, unseen = drawn.rows(~out), drawn.rows(out)
        unknowns = Fit(predict, seen, fit.prior).resume(found).unknowns
        guesses["mean drawing"][out] = _mean(seen.shapes)
        guesses["scoreboard"][out] = discs[out]
        guesses["scoreboard"][out, AREA] += _mean(seen.shapes - discs[~out])[AREA]
        # Last, so that the fit takes the scoreboard's row if that is the patient's model.
        guesses[model][out] = predict(unknowns, unseen.electrodes, unseen.pulses)
    squares = {name: difference(drawn.shapes, each) ** 2 for name, each in guesses.items()}
    # No model can foresee the scatter that is left in each electrode's mean.
    squares["ceiling"] = np.where(
        drawn.counts > 0, drawn.scatter**2 / drawn.counts.clip(0.1), np.nan
    )
    return [{"model": name} | _scores(each, drawn) for name, each in squares.items()]


def _mean(shapes: np.ndarray) -> np.ndarray:
    """Of each descriptor, over the rows that have it."""
    known = np.ma.masked_invalid(shapes)
    mean, doubled = known.mean(axis=0), 2 * known[:, ORIENTATION]
    mean[ORIENTATION] = np.ma.arctan2(np.ma.sin(doubled).sum(), np.ma.cos(doubled).sum()) / 2
    return mean.filled(np.nan)


def _scores(squares: np.ndarray, drawn: MeanDrawings) -> Record:
    shapes = drawn.shapes.copy()
    shapes[shapes[:, ELONGATION] < np.log(NEARLY_ROUND), ORIENTATION] = np.nan
    errors = np.ma.masked_invalid(squares + 0 * shapes).mean(axis=0)
    spread = np.ma.masked_invalid(difference(shapes, _mean(shapes)) ** 2).mean(axis=0)
    explained, typical = (1 - errors / spread).tolist(), np.ma.sqrt(errors)
    typical[ORIENTATION] *= 180 / np.pi
    scores = {f"{name}_r2": explained[at] for name, at in SCORED.items()}
    return scores | {f"{name}_error": typical.tolist()[at] for name, at in SCORED.items()}
