"""RFEst's spline GLM for each cell, on a crop around it, with settings chosen on validation data.

`seconds` covers that search. `seconds_one_fit` covers only the fits with the chosen settings.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from exchange import SPLITS, correlation, load, serve
from rfest import GLM


class Setting(NamedTuple):
    lags: int = 8
    side: int = 11
    """Of the crop, in pixels."""
    spacing: float = 2
    """Pixels between the knots of the splines."""
    penalty: float = 1
    """L1, in units of the gradient that noise alone gives a weight."""


# Tried one name at a time, each from the best so far.
CHOICES = {"lags": (4, 16, 32), "penalty": (0.3, 2), "spacing": (1.5, 3), "side": (7, 15)}
MOST_KNOTS_IN_TIME, FEWEST_KNOTS = 8, 3
STEPS, STEP_SIZE = 80, 0.5
# On a longer recording the search takes only this many bins, and the last fit all of them.
BINS_FOR_SEARCH = 15_000


class Fit(NamedTuple):
    predict: Callable[[str], np.ndarray]
    val_r: float
    seconds: float


def lagged(crop: np.ndarray, lags: int, rows: np.ndarray) -> dict[str, np.ndarray]:
    """RFEst's design matrix for each colour. Its own builder cannot leave rows out."""
    window = (rows[:, None] + np.arange(1 - lags, 1)).clip(0)
    return {
        f"stimulus{colour}": crop[..., colour][window].reshape(len(rows), -1)
        for colour in range(crop.shape[-1])
    }


def crops(peak: np.ndarray, side: int, bins: int | None) -> dict[str, np.ndarray]:
    """Standardised, and moved inwards at the edge of the frame."""
    corner = (peak - side // 2).clip(
        0, np.maximum(np.array(load("val_frames").shape[1:3]) - side, 0)
    )
    box = (slice(bins), *(slice(start, start + side) for start in corner))
    parts = {split: load(f"{split}_frames")[box].astype(np.float32) for split in SPLITS}
    mean, spread = parts["train"].mean(axis=0), parts["train"].std()
    return {split: (part - mean) / spread for split, part in parts.items()}


def fit(cell: int, setting: Setting, trace: bool, bins: int | None) -> Fit:
    start = time.perf_counter()
    movies = crops(load("peaks")[cell], setting.side, bins)
    sides = [side for side in movies["train"].shape[1:3] if side > 1]
    knots = [min(setting.lags, MOST_KNOTS_IN_TIME)]
    knots += [max(FEWEST_KNOTS, round(side / setting.spacing)) for side in sides]
    model = GLM("gaussian", dtype=np.float32) if trace else GLM("poisson", "softplus", np.float32)
    responses = {}
    for split, kind in (("train", "train"), ("val", "dev")):
        response = np.array(load(f"{split}_responses")[:bins, cell])
        rows = np.flatnonzero(~np.isnan(response))
        responses[kind] = response[rows]
        splines = {"dims": [setting.lags, *sides], "df": knots, "smooth": "cr"}
        for name, design in lagged(movies[split], setting.lags, rows).items():
            model.add_design_matrix(
                design, lag=False, kind=kind, name=name, **splines if kind == "train" else {}
            )
    mean, count = responses["train"].mean(), len(responses["train"])
    if trace:
        spread = responses["train"].std()
        responses = {kind: (each - mean) / spread for kind, each in responses.items()}
    noise = (2 / np.sqrt(count) if trace else np.sqrt(count * mean)) / np.sqrt(np.prod(knots))
    model.XS = jax.device_put(model.XS)  # Or each step would copy it.
    model.initialize(compute_ci=False)
    # From a flat field at the mean response, it converges sooner than from RFEst's random start.
    model.p0 = jax.tree.map(np.zeros_like, model.p0)
    model.p0["intercept"]["global"] = 0.0 if trace else float(mean + np.log(-np.expm1(-mean)))
    model.fit(
        responses,
        num_iters=STEPS,
        beta=float(setting.penalty * noise),
        step_size=STEP_SIZE,
        min_iters=20,
        verbose=0,
    )

    def predict(split: str) -> np.ndarray:
        designs = lagged(movies[split], setting.lags, np.arange(len(movies[split])))
        for name, design in designs.items():
            model.add_design_matrix(design, lag=False, kind="test", name=name)
        return np.asarray(model.forwardpass(model.p["opt"], "test"))

    on_val = np.asarray(model.forwardpass(model.p["opt"], "dev"))
    return Fit(predict, correlation(on_val, responses["dev"]), time.perf_counter() - start)


def search(cell: int, trace: bool) -> Fit:
    @cache
    def val_r(setting: Setting) -> float:
        return fit(cell, setting, trace, BINS_FOR_SEARCH).val_r

    best, has_space = Setting(), max(load("val_frames").shape[1:3]) > 1
    for name, values in CHOICES.items():
        if has_space or name not in ("spacing", "side"):
            best = max([best, *(best._replace(**{name: value}) for value in values)], key=val_r)
    return fit(cell, best, trace, None)


def fit_cells(trace: bool) -> dict[str, np.ndarray | float]:
    jax.config.update("jax_debug_nans", False)  # RFEst turns it on, which slows every step.
    fit(0, Setting(), trace, 200)  # JAX starts up.
    seconds, one_fit, val, test = 0.0, 0.0, [], []
    for cell in range(len(load("peaks"))):
        start = time.perf_counter()
        best = search(cell, trace)
        seconds, one_fit = seconds + time.perf_counter() - start, one_fit + best.seconds
        val.append(best.predict("val"))
        test.append(best.predict("test"))
    predictions = {"val": np.transpose(val), "test": np.transpose(test)}
    return predictions | {"seconds": seconds, "seconds_one_fit": one_fit}


if __name__ == "__main__":
    serve(fit_cells)
