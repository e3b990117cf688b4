"""`retina fit` on made-up Argus II patients, whose phosphenes pulse2percept draws.

Arguments: the first and the last patient's number, and then any of `encoders`, `next` and `peer`.
`next` takes only the even patients.
Even patients follow the model. For odd ones rho varies between electrodes, the axons curve
differently, gaze is off by 3 degrees, and a tenth of the drawings are of the wrong electrode.
"""

import os
import sys
import time
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from measure import report
from PIL import Image
from pulse2percept.implants.retina import ArgusII
from pulse2percept.models.retina import AxonMapSpatial
from pulse2percept.stimuli import Stimulus
from scipy.optimize import differential_evolution

from retina_cli import Patient, Simulator
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.fitting import made_up
from retina_cli.prosthesis.fitting.calibration import Calibration
from retina_cli.prosthesis.fitting.drawings import Drawings
from retina_cli.prosthesis.fitting.ink import find_ink
from retina_cli.prosthesis.fitting.planning import next_electrodes
from retina_cli.prosthesis.fitting.posterior import Fit, surprise
from retina_cli.prosthesis.fitting.prediction import ANATOMY, UNKNOWNS
from retina_cli.prosthesis.fitting.scatter import mean_drawings
from retina_cli.prosthesis.fitting.shapes import difference, from_moments
from retina_cli.prosthesis.phosphenes.axon_map.anatomy import TracedAxonMap
from retina_cli.prosthesis.search.searcher import Searcher

ELECTRODES, REPEATS, ORDERS, PEER_SECONDS = 25, 5, 3, 300
FIT_ORDER = ("rho_um", "lambda_um", "x_um", "y_um", "rotation_deg")
SCALES = np.array([0.08, 0.15, 200, 200, 4])
SCREEN = np.array(made_up.SCREEN_DEG, float)
FIELD = np.array([-32, 14, -22, 24])
NAMES = list(map(str, ArgusII().electrode_names))


def peer_of(keys: dict, step: float, bend: float = 0) -> AxonMapSpatial:
    model = TracedAxonMap(
        ArgusII(),
        rho=keys["rho_um"],
        lam=keys["lambda_um"],
        xrange=tuple(FIELD[:2]),
        yrange=tuple(FIELD[2:]),
        step=step,
        implant_position=(keys["x_um"], keys["y_um"]),
        implant_rotation=keys["rotation_deg"],
        meridian_blend=0,
        ignore_pickle=True,
        axon_pickle=os.devnull,
        verbose=False,
    )
    model.__dict__["bend"] = bend  # With none, this is pulse2percept's own model.
    return model.build()


def phosphene(model: AxonMapSpatial, electrode: int) -> np.ndarray:
    return model.predict_percept({NAMES[electrode]: 1}).data[..., 0]


class MadeUp:
    def __init__(self, number: int) -> None:
        self.random = random = np.random.default_rng([14, number])
        self.truth, self.start = made_up.made_up_keys(random)
        self.broken = broken = bool(number % 2)
        self.model = peer_of(self.truth, 0.25, broken * 0.4 * random.choice((-1, 1)))
        self.rhos = self.truth["rho_um"] * np.exp(random.normal(0, 0.2 * broken, 60))
        gaze = 3 * broken * np.exp(2j * np.pi * random.random())
        self.gaze, self.order, self.percepts = (gaze.real, gaze.imag), random.permutation(60), {}
        self.drawn: dict[int, list[np.ndarray]] = {}

    def _shape(self, electrode: int) -> np.ndarray:
        if self.broken and self.random.random() < 0.1:
            electrode = self.random.choice(self.order[:ELECTRODES])
        if electrode not in self.percepts:
            self.model.__dict__["rho"] = self.rhos[electrode]  # Setting it would build again.
            self.percepts[electrode] = phosphene(self.model, electrode)
        ink = made_up.draw(self.percepts[electrode], FIELD, self.random, self.gaze)
        if not ink.any():
            return np.full(5, np.nan)
        return find_ink(Image.fromarray(ink).convert("L"), SCREEN).shape(SCREEN)

    def drawings(self, electrodes: np.ndarray) -> Drawings:
        """An electrode's number plus 60 stands for a second set of its drawings."""
        for electrode in electrodes:
            if electrode not in self.drawn:
                self.drawn[electrode] = [self._shape(electrode % 60) for _ in range(REPEATS)]
        shapes = np.concatenate([self.drawn[electrode] for electrode in electrodes])
        return Drawings(np.repeat(electrodes % 60, REPEATS), np.ones((len(shapes), 3)), shapes)


def errors_of(calibration: Calibration, truth: dict) -> dict[str, float]:
    found = {}
    for each in calibration.estimates:
        if true := truth.get(each.key):
            relative = each.key in ("rho_um", "lambda_um")
            found[each.key] = abs(each.value / true - 1 if relative else each.value - true)
            found[f"{each.key} held"] = each.low <= true <= each.high
    return found


def encoder_errors(calibration: Calibration, person: MadeUp) -> dict[str, float]:
    """The true patient's MSE on digits, with the solver of each patient file."""
    field = {"field_deg": Patient(**person.truth).layout.field.tolist()}
    fitted = {key: value for each in calibration.estimates for key, value in each.as_keys().items()}
    files = {"start": person.start, "fitted": person.start | fitted, "true": person.truth}
    digits = torch.from_numpy(Targets.built_in("mnist-5k", "test")[:64].at(28))
    seen = Simulator(Patient(**person.truth, **field))
    solved = {
        name: Searcher(Patient(**keys, **field), 28, exact=False).solve(digits)
        for name, keys in files.items()
    }
    return {name: np.square(seen(each) - digits.numpy()).mean() for name, each in solved.items()}


def planned_errors(calibration: Calibration, person: MadeUp) -> dict[str, float]:
    """After five random electrodes and then more, as squared errors in units of SCALES."""
    truth = np.array([person.truth[key] for key in FIT_ORDER], float)
    truth[:2] = np.log(truth[:2])
    anatomy = np.isin(np.arange(UNKNOWNS), np.arange(UNKNOWNS)[ANATOMY])

    def fitted(electrodes: np.ndarray) -> tuple[Fit, object]:
        drawn = person.drawings(electrodes)
        means = mean_drawings(drawn.electrodes, drawn.pulses, drawn.shapes)
        fit = Fit(calibration.fit.predict, means, calibration.prior)
        average_eye = Fit(fit.predict, means, np.where(anatomy, 0, calibration.prior))
        return fit, fit.resume(average_eye.search())

    def error(electrodes: np.ndarray) -> np.ndarray:
        return np.square((fitted(electrodes)[1].unknowns[:5] - truth) / SCALES)

    rows = []
    for order in (person.random.permutation(60) for _ in range(ORDERS)):
        chosen = [NAMES.index(each["next"]) for each in next_electrodes(*fitted(order[:5]), 5)]
        chosen = [each + 60 * (each in order[:5]) for each in chosen]
        planned = {"5 planned": error(np.r_[order[:5], chosen])}
        rows.append(planned | {f"{more} random": error(order[: 5 + more]) for more in (5, 10)})
    means = {order: np.mean([row[order] for row in rows], axis=0) for order in rows[0]}
    return {
        f"{order} {key}": value
        for order, each in means.items()
        for key, value in zip((*FIT_ORDER, "all"), (*each, each.mean()), strict=True)
    }


def race_evolution(calibration: Calibration, seconds: float, budget: float) -> None:
    """scipy's differential evolution over pulse2percept, until it reaches our fit's loss."""
    drawn, start = calibration.fit.drawn, calibration.fit.predict.start[:5]
    single = Stimulus(np.eye(60)[:, drawn.electrodes], NAMES, np.arange(len(drawn.electrodes)))

    def loss(unknowns: np.ndarray) -> float:
        keys = dict(zip(FIT_ORDER, [*np.exp(unknowns[:2]), *unknowns[2:]], strict=True))
        model = peer_of(keys, 0.25)
        percepts = model.predict_percept(single, t_percept=single.time).data.reshape(
            -1, len(single.time)
        )
        x, y = model.grid.x.ravel(), model.grid.y.ravel()
        ink = percepts.max(axis=0)[:, None] / np.exp(0.5) <= percepts.T
        moments = ink @ np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y]).astype(float)
        gaps = np.nan_to_num(difference(drawn.shapes, from_moments(moments, np.full(2, 0.25))))
        return surprise(gaps**2, drawn.variances + calibration.posterior.misfit**2).sum()

    goal, began, losses = loss(calibration.posterior.unknowns[:5]), time.perf_counter(), []

    def watched(unknowns: np.ndarray) -> float:
        losses.append(loss(unknowns))
        if losses[-1] <= goal + 1 or time.perf_counter() - began > budget:
            raise TimeoutError
        return losses[-1]

    margins = 2 * calibration.prior[:5]
    with suppress(TimeoutError):
        differential_evolution(watched, np.c_[start - margins, start + margins], popsize=5, rng=0)
    took = time.perf_counter() - began
    report(
        {"case": "differential evolution", "ours": seconds, "theirs": took, "ratio": took / seconds}
        | {"evaluations": len(losses), "loss above ours": min(losses) - goal}
    )


def main() -> None:
    warnings.simplefilter("ignore")
    first, last = map(int, sys.argv[1:3]) if sys.argv[1:] else (0, 29)
    rows = []
    for number in range(first, last + 1):
        if number % 2 and "next" in sys.argv:
            continue
        person = MadeUp(number)
        drawings = person.drawings(person.order[:ELECTRODES])
        start = time.perf_counter()
        calibration = Calibration(drawings, Patient(**person.start), set())
        row = errors_of(calibration, person.truth) | {"seconds": time.perf_counter() - start}
        if "encoders" in sys.argv:
            row |= encoder_errors(calibration, person)
        if "next" in sys.argv and not person.broken:
            row |= planned_errors(calibration, person)
        if "peer" in sys.argv:
            race_evolution(calibration, row["seconds"], PEER_SECONDS)
        rows.append({"broken": person.broken} | row)
        print(number, {key: round(float(value), 4) for key, value in row.items()}, file=sys.stderr)
    for broken, half in pd.DataFrame(rows).astype(float).groupby("broken"):
        held = half.filter(like="held")
        record = half[[*made_up.KEYS, "seconds"]].median().to_dict() | held.mean().to_dict()
        if "encoders" in sys.argv:
            record["gap closed"] = (half.start - half.fitted).sum() / (half.start - half.true).sum()
        record |= np.sqrt(half.filter(regex="planned|random").mean()).dropna().to_dict()
        report({"case": "broken" if broken else "holds", "held": held.mean(axis=None)} | record)


if __name__ == "__main__":
    main()
