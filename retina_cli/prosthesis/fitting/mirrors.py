"""Whether the drawings would suit the other eye, or a flipped screen, far better."""

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.prosthesis.fitting.posterior import USUAL_MISFIT, Fit, Posterior
from retina_cli.prosthesis.fitting.prediction import ANATOMY, ROTATION, Predictor
from retina_cli.prosthesis.fitting.scatter import MeanDrawings
from retina_cli.prosthesis.fitting.shapes import ORIENTATION, X, Y, mirrored
from retina_cli.prosthesis.patient.description import Patient

# Mirrors are tried only if the misfit passes the usual, or the array turns by so many degrees.
SUSPICIOUS_TURN = 30
# In the logarithm of the odds, how much better a mirror must explain the drawings.
DECISIVE = 10
COARSE_DETAIL = 2


def require_unmirrored(fit: Fit, found: Posterior) -> None:
    predict, drawn, prior = fit.predict, fit.drawn, fit.prior.copy()
    turned = abs(found.unknowns[ROTATION] - predict.start[ROTATION]) > SUSPICIOUS_TURN
    if not turned and (found.misfit < USUAL_MISFIT)[[X, Y, ORIENTATION]].all():
        return
    prior[ANATOMY] = 0
    pose, other = predict.patient.placement, "left" if predict.layout.eye == "right" else "right"
    start = predict.patient.replace(field_deg=None, x_um_interval=None, rotation_deg_interval=None)

    def flipped(axis: int) -> float:
        shapes = mirrored(drawn.shapes, axis)
        return Fit(predict, drawn._replace(shapes=shapes), prior).search().cost

    opposite = {"x_um": -pose.x_um, "rotation_deg": -pose.rotation_deg}
    eye = f'as if of the other eye. Set eye = "{other}"'
    costs = {
        f"{eye}.": _cost_for(start.replace(eye=other), drawn, prior),
        f"{eye}, and turn the signs of x_um and rotation_deg.": _cost_for(
            start.replace(eye=other, **opposite), drawn, prior
        ),
        "from left to right. Check the eye, and whether the pictures were flipped.": flipped(X),
        "from top to bottom. A picture's first row is the top of the screen.": flipped(Y),
    }
    if costs[best := min(costs, key=costs.__getitem__)] < found.cost - DECISIVE:
        raise RetinaError(f"The drawings look mirrored, {best}")


def _cost_for(patient: Patient, drawn: MeanDrawings, prior: np.ndarray) -> float:
    return Fit(Predictor(patient, drawn.shapes, COARSE_DETAIL), drawn, prior).search().cost
