"""Fitting a filter of low rank to one cell, by turns in space and in time.

Each turn is a Newton step under the priors. What the data say comes from one of two sources: the
frames themselves, or, for a long recording of white noise, only their spike-triggered average.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import numpy as np
from scipy import ndimage

from retina_cli.core.simd import NARROW, scratch
from retina_cli.ganglion.filters.averages import Correlations, lagged
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.links import KNOT_SPACING, Link, standardised
from retina_cli.ganglion.filters.priors import Prior, SpatialBasis, temporal_basis
from retina_cli.ganglion.kernels.triggered import filtered_rows

# A step's direction takes every bin, but its curvature needs only this many.
BINS_FOR_CURVATURE = 6000
# Changes of the responses that are slower than this, and than three histories, are drift.
DRIFT_SECONDS = 15.0
# A map, a time course and a link are each fitted as if the other two were known. Taking the noise
# to be this much larger makes up for that.
CAUTION = 1.5

Quadratic = tuple[np.ndarray, np.ndarray]
"""The log-likelihood's curvature and gradient."""


@dataclass
class Part:
    """One product of a map and a time course."""

    weights: np.ndarray
    """Of the spatial basis."""
    course: np.ndarray
    """(lags,), newest first."""
    latency: int
    in_space: Prior
    in_time: Prior = field(init=False)

    def __post_init__(self) -> None:
        self.in_time = Prior(temporal_basis(len(self.course), self.latency)[1])


class Source(Protocol):
    """The log-likelihood of a sum of parts, about where they stand."""

    def by_weights(self, parts: list[Part], part: Part) -> Quadratic:
        """For the active functions of `part`'s map."""

    def by_course(self, parts: list[Part], part: Part) -> Quadratic: ...


def improve(source: Source, parts: list[Part], part: Part) -> None:
    """One step for the map of `part`, and one for its time course."""
    active = part.in_space.active
    curvature, gradient = source.by_weights(parts, part)
    part.weights = part.in_space.solve(curvature, gradient + curvature @ part.weights[active])
    if part.weights.any():
        curvature, gradient = source.by_course(parts, part)
        basis = temporal_basis(len(part.course), part.latency)[0]
        used = basis[:, part.in_time.active]
        pull = used.T @ (gradient + curvature @ part.course)
        part.course = basis @ part.in_time.solve(used.T @ curvature @ used, pull)


class FromAverage:
    """Least squares under white noise, whose covariance is known without a look at the frames."""

    def __init__(
        self, sums: np.ndarray, correlations: Correlations, course: np.ndarray, basis: SpatialBasis
    ) -> None:
        """`sums` (lags, H, W, K) are the cell's `triggered_sums`, and `course` its rough one."""
        self._in_time, self._sums = correlations.in_time, basis.project(sums).astype(np.float64)
        colours = correlations.in_colour / np.diag(correlations.in_colour).mean()
        self._in_space = np.kron(colours, basis.overlaps())
        # Most pixels lie outside the field, so their median shows the noise.
        image = course.astype(np.float32) @ sums.reshape(len(sums), -1)
        spread = np.median(np.abs(image)) / 0.6745
        self._sums /= max(spread / np.sqrt(course @ self._in_time @ course), 1e-30)

    def _unexplained(self, parts: list[Part]) -> np.ndarray:
        explained = (np.outer(self._in_time @ p.course, self._in_space @ p.weights) for p in parts)
        return self._sums - sum(explained)

    def by_weights(self, parts: list[Part], part: Part) -> Quadratic:
        active, energy = part.in_space.active, part.course @ self._in_time @ part.course
        gradient = part.course @ self._unexplained(parts)
        return energy * self._in_space[active][:, active], gradient[active]

    def by_course(self, parts: list[Part], part: Part) -> Quadratic:
        energy = part.weights @ self._in_space @ part.weights
        return energy * self._in_time, self._unexplained(parts) @ part.weights


class FromFrames:
    """Quasi-likelihood under a link that is fitted along with the filter. It holds for any movie.

    `excerpt` has one cell.
    """

    def __init__(self, excerpt: Excerpt, basis: SpatialBasis) -> None:
        self._count, self._lags = len(basis.groups), excerpt.lags
        self._padded = scratch(excerpt.bins, -(-self._count // NARROW) * NARROW)
        self._traces = self._padded[:, : self._count]
        for frames, span in zip(excerpt.frames(), excerpt.spans, strict=True):
            self._traces[span] = basis.project(frames, excerpt.grey)
        self._padded -= self._padded.mean(axis=0)
        self._known = np.flatnonzero(~np.isnan(excerpt.responses[0]))
        self._responses = excerpt.responses[0, self._known]
        self._drift = max(3 * excerpt.lags, round(DRIFT_SECONDS * excerpt.bin_rate))
        self._link: Link | None = None
        self._trace = lru_cache(maxsize=32)(lambda key: self._traces @ np.frombuffer(key, "f4"))

    def by_weights(self, parts: list[Part], part: Part) -> Quadratic:
        pull, rows, weights = self._linearised(parts)
        design, active = filtered_rows(self._padded, part.course, rows), part.in_space.active
        gradient = convolved(pull[::-1], part.course)[::-1].copy() @ self._padded
        return _curvature(design, weights)[active][:, active], gradient[active]

    def by_course(self, parts: list[Part], part: Part) -> Quadratic:
        pull, rows, weights = self._linearised(parts)
        trace = self._through_map(part)
        gradient = np.correlate(trace, pull[self._lags - 1 :])[::-1]
        return _curvature(lagged(trace, self._lags, rows), weights), gradient

    def _through_map(self, part: Part) -> np.ndarray:
        return self._trace(part.weights.astype(np.float32).tobytes())

    def _linearised(self, parts: list[Part]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient by each bin's drive, and some bins with their weights in the curvature."""
        outputs = [convolved(self._through_map(part), part.course) for part in parts]
        drive, _, spread = standardised(np.sum(outputs, axis=0)[self._known])
        self._link = Link.fit(drive, self._responses, self._link)
        mean, slope, noise = self._link.at(drive)
        if np.mean(slope**2) < mean.var() / 2:
            # A drive of few values, as from one binary pixel, leaves the link flat about each.
            # Its slope then hides how much the filter matters, and its rise from zero shows that.
            rise = mean - self._link(np.zeros(1))
            np.divide(rise, drive, out=slope, where=np.abs(drive) > KNOT_SPACING)
        residuals, slope = (self._responses - mean) / noise, slope / (noise * spread)
        scores = slope * (residuals - ndimage.uniform_filter1d(residuals, self._drift))
        degrees = self._link.degrees + sum(p.in_space.degrees + p.in_time.degrees for p in parts)
        dispersion = self._dispersion(drive, slope, scores) / max(0.5, 1 - degrees / len(drive))
        pull, weights = np.zeros(len(self._traces), np.float32), slope**2 / dispersion
        # The link takes up any change of the mean drive.
        pull[self._known] = scores / dispersion - weights * (scores.sum() / (slope @ slope or 1))
        rows, weights = _by_importance(weights)
        return pull, self._known[rows], weights

    def _dispersion(self, drive: np.ndarray, slope: np.ndarray, scores: np.ndarray) -> float:
        """The size of the noise as it bears on the filter, from the scatter of the gradient.

        Neighbouring bins are summed first too, since slow noise under a slow drive adds up.
        """
        span, leverage = 2 * self._lags, slope * drive
        sums = ndimage.uniform_filter1d(scores * drive, span)
        slow, fast = span * (sums @ sums) / (leverage @ leverage or 1), scores @ scores
        return CAUTION * float(max(slow, fast / (slope @ slope or 1), 1e-6))


def convolved(trace: np.ndarray, course: np.ndarray) -> np.ndarray:
    return np.convolve(trace, course.astype(np.float32))[: len(trace)]


def _by_importance(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the bins, evenly spaced in total weight, each with the weight that it stands for."""
    if len(weights) <= BINS_FOR_CURVATURE:
        return np.arange(len(weights)), weights
    total = np.cumsum(weights, dtype=np.float64)
    share = total[-1] / BINS_FOR_CURVATURE
    picks = np.searchsorted(total, share * (np.arange(BINS_FOR_CURVATURE) + 0.5))
    rows, times = np.unique(picks, return_counts=True)
    return rows, (share * times).astype(np.float32)


def _curvature(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """About the weighted mean row. `design` is overwritten."""
    design -= weights @ design / (weights.sum() or 1)
    design *= np.sqrt(weights)[:, None]
    return (design.T @ design).astype(np.float64)
