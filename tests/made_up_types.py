"""`Fields` of cells whose types are known, with natural scatter and measurement noise."""

from typing import NamedTuple

import numpy as np

from retina_cli.ganglion.analysis.fields import DRIVES, Cell, Fields, ReceptiveField


class Kind(NamedTuple):
    polarity: str | None = "OFF"
    peak_ms: float = 70
    sigma: float = 2
    rebound: float = 0.5
    threshold: float = 1
    colours: tuple[float, ...] = (1,)


def made_up_fields(
    kinds, *, seed=0, shape=(30, 40), rate=60, scatter=0.07, noise=0.02, pixel_um=None
):
    """A cell for each of `kinds`. Sizes scatter by half as much again as latencies do."""
    random, lags_ms = np.random.default_rng(seed), np.arange(0, 600, 1000 / rate)
    cells = [
        Cell(f"c{index}", 0.001, 0.5, _field(kind, lags_ms, shape, scatter, noise, random))
        if kind.polarity
        else Cell(f"c{index}", 0.6, 0.0, None)
        for index, kind in enumerate(kinds)
    ]
    return Fields(cells, lags_ms, shape, len(kinds[0].colours), pixel_um, "spikes per frame")


def _field(kind, lags_ms, shape, scatter, noise, random):
    def vary(value, by=scatter, size=None):
        return value * random.lognormal(0, by, size)

    noise = vary(noise, 0.4)  # Some cells are measured far better than others.
    within_bin = np.linspace(0, lags_ms[1], 8, endpoint=False)[:, None]
    phase = (lags_ms + within_bin) / (peak_ms := vary(kind.peak_ms))
    course = (phase * np.exp(1 - phase)) ** 6
    course -= vary(kind.rebound) * (phase / 1.8 * np.exp(1 - phase / 1.8)) ** 7
    course = course.mean(axis=0)
    course = course / np.linalg.norm(course) + random.normal(0, noise, len(course))
    sign = {"ON": 1, "OFF": -1, "ON-OFF": random.choice([1, -1])}[kind.polarity]

    sides = np.array(shape) > 1
    turn = np.linalg.qr(random.normal(size=(2, 2)))[0]
    covariance = turn * vary(vary(kind.sigma, 1.5 * scatter), size=2) ** 2 @ turn.T
    centre = random.uniform(0.1, 0.9, 2) * (np.array(shape) - 1)
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    squares = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=-1)
    image = np.exp(-squares / 2) - 0.2 * np.exp(-squares / 8) + random.normal(0, noise, shape)

    drives = (
        np.maximum(-sign * DRIVES, 0.6 * sign * DRIVES) if kind.polarity == "ON-OFF" else DRIVES
    )
    curve = 1 / (1 + np.exp(2 * (kind.threshold + random.normal(0, 2 * scatter) - drives)))
    return ReceptiveField(
        polarity=kind.polarity,
        map=image / image.max(),
        time_course=sign * course / np.linalg.norm(course),
        colours=np.r_[1, kind.colours[1:] + random.normal(0, scatter, len(kind.colours) - 1)],
        centre=centre,
        covariance=covariance * np.outer(sides, sides),
        surround=0.8 if sides.any() else None,
        peak_ms=float(peak_ms),
        nonlinearity=vary(1, 0.6) * (curve + random.normal(0, noise, len(DRIVES))),
    )
