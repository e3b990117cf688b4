"""Signs that the drawings and the start file do not belong together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.prosthesis.fitting import prediction
from retina_cli.prosthesis.fitting.posterior import USUAL_MISFIT, Fit, Posterior
from retina_cli.prosthesis.fitting.prediction import ROTATION, Predictor
from retina_cli.prosthesis.fitting.shapes import ORIENTATION, X, Y, mirrored

POSE = {"x_um": prediction.PLACE_X, "y_um": prediction.PLACE_Y, "rotation_deg": ROTATION}
# Other explanations are tried if the misfit passes the usual, or the array turns by this much.
SUSPICIOUS_TURN = 30
# One must be better by this logarithm of the odds, and leave at most so many usual misfits.
DECISIVE, TOLERABLE = 10, 2.5
COARSE_DETAIL = 2
# So many standard deviations from the start, the prior would hold the estimate back.
FARTHEST = 3.5
# The drawings' centres may spread this many times more or less than the electrodes.
SCALE_FACTOR = 1.4


def require_matching_start(fit: Fit, found: Posterior) -> None:
    moved = found.unknowns - fit.predict.start
    if abs(moved[ROTATION]) > SUSPICIOUS_TURN or not _suits(found, 1):
        advice, best = min(_explanations(fit), key=lambda each: each[1].cost)
        if best.cost < found.cost - DECISIVE and _suits(best, TOLERABLE):
            raise RetinaError(advice)
    if any(abs(moved[at]) > FARTHEST * fit.prior[at] > 0 for at in POSE.values()):
        pose = ", ".join(f"{key} = {found.unknowns[at]:.0f}" for key, at in POSE.items())
        raise RetinaError(
            f"The drawings put the array near {pose}, far outside what the start allows. Check "
            "the start's implant, eye and signs, or start from there."
        )


def _suits(found: Posterior, misfits: float) -> bool:
    # A descriptor that no drawing has keeps the prior's misfit, which says nothing.
    return bool(
        ((found.misfit < misfits * USUAL_MISFIT) | ~found.measured)[[X, Y, ORIENTATION]].all()
    )


def _explanations(fit: Fit) -> Iterator[tuple[str, Posterior]]:
    predict, drawn, prior = fit.predict, fit.drawn, fit.prior
    pose, other = predict.patient.placement, "left" if predict.layout.eye == "right" else "right"
    start = predict.patient.replace(field_deg=None, x_um_interval=None, rotation_deg_interval=None)
    eye = f'The drawings look mirrored, as if of the other eye. Set eye = "{other}"'
    opposite = {"x_um": -pose.x_um, "rotation_deg": -pose.rotation_deg}
    starts: dict[str, dict[str, Any]] = {
        f"{eye}.": {"eye": other},
        f"{eye}, and turn the signs of x_um and rotation_deg.": {"eye": other} | opposite,
        "The array seems to lie the other way round. Add 180 to rotation_deg.": {
            "rotation_deg": pose.rotation_deg + 180
        },
    }
    for advice, keys in starts.items():
        coarse = Predictor(start.replace(**keys), drawn.shapes, COARSE_DETAIL)
        yield advice, Fit(coarse, drawn, prior).search()
    clockwise = drawn.shapes.copy()
    clockwise[:, ORIENTATION] *= -1
    look = "The drawings look mirrored from"
    for advice, shapes in {
        f"{look} left to right. Check the eye, and which way x runs.": mirrored(drawn.shapes, X),
        f"{look} top to bottom. Check which way y runs, and the implant.": mirrored(
            drawn.shapes, Y
        ),
        "The orientations look mirrored. Check the eye, and the sense of angles.": clockwise,
    }.items():
        yield advice, Fit(predict, drawn._replace(shapes=shapes), prior).search()


def cautions(fit: Fit, found: Posterior) -> Iterator[str]:
    """What may be a mistake, and may also be how this person draws."""
    drawn = fit.drawn
    placed = drawn.rows(~np.isnan(drawn.shapes[:, [X, Y]]).any(axis=1))
    if len(placed.electrodes) > 2:
        predicted = fit.predict(found.unknowns, placed.electrodes, placed.pulses)
        ours, theirs = (
            each[:, [X, Y]] - each[:, [X, Y]].mean(axis=0) for each in (predicted, placed.shapes)
        )
        scale = (ours * theirs).sum() / np.square(ours).sum()
        error = (theirs - scale * ours).std() / np.linalg.norm(ours)
        if not 1 / SCALE_FACTOR - 2 * error < scale < SCALE_FACTOR + 2 * error:
            yield (
                f"The drawings lie {scale:.2g} times as far apart as their electrodes. If "
                "--screen-deg or the implant is wrong, so are rho and lambda."
            )
    if not 20 < (rho := np.exp(found.unknowns[prediction.RHO])) < 1200:
        yield f"A rho of {rho:,.0f} µm is unlike any patient's. Check the drawings' units."
    if not _suits(found, TOLERABLE):
        yield "The model misses these drawings' places or orientations by far. Check the start."
