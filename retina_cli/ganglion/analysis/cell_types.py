"""Cell types: the groups of one polarity that a gap sets apart.

The cells are first cut into more groups than there can be types. Groups then merge for as long as
two of them are no farther apart than the halves of a single cloud would be. A likelihood would
not do: with enough cells it splits any type that is not exactly Gaussian.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import get_args

import numpy as np

from retina_cli.ganglion.analysis.fields import DRIVES, Fields, Polarity, ReceptiveField

# The usual scatter within a type, which is each feature's unit. Those of latency and size are
# shares, and the others are distances between curves or weights of unit length.
LATENCY, SIZE, TIME_COURSE, NONLINEARITY, COLOUR = 0.08, 0.12, 0.07, 0.07, 0.08
# This share of the usual variance is added to a group's own, and more if it has few cells.
LEAST_DOUBT = 0.1
# In standard deviations, the halves of a Gaussian lie 2.7 apart, and those of a flat cloud 3.5.
SEPARATION = 3.7
# Wider gaps come by chance among few cells, and between a large cloud and its own stragglers.
FOR_FEW, FOR_STRAGGLERS = 2.0, 0.4
FIRST_GROUPS = 32
COMPONENTS = 8
FEWEST_CELLS = 2


def cell_types(fields: Fields) -> list[str | None]:
    """Each cell's type, such as "OFF 2", or None if it has no field.

    The types of a polarity are numbered from the fastest.
    """
    types: list[str | None] = [None] * len(fields.cells)
    for polarity in get_args(Polarity):
        members = {
            index: cell.field
            for index, cell in enumerate(fields.cells)
            if cell.field and cell.field.polarity == polarity
        }
        if not members:
            continue
        indices, alike = np.array(list(members)), with_like_signs(list(members.values()))
        latencies = np.array([_latency(field, fields.lags_ms) for field in alike])
        groups = _cluster(*_features(alike))
        for number, group in enumerate(sorted(groups, key=lambda at: latencies[at].mean()), 1):
            for index in indices[group]:
                types[index] = f"{polarity} {number}"
    return types


def with_like_signs(alike: list[ReceptiveField]) -> list[ReceptiveField]:
    """Fields of one polarity, made comparable. An ON-OFF cell is described just as well by the
    opposite filter and the mirrored nonlinearity, so the few are turned to match the many."""
    if alike[0].polarity != "ON-OFF":
        return alike
    courses = np.stack([field.time_course for field in alike])
    matches = courses @ np.linalg.svd(courses, full_matrices=False)[2][0]
    return [
        replace(field, time_course=-field.time_course, nonlinearity=field.nonlinearity[::-1])
        if match * matches.sum() < 0
        else field
        for field, match in zip(alike, matches, strict=True)
    ]


def _latency(field: ReceptiveField, lags_ms: np.ndarray) -> float:
    """Its peak's. Types whose peaks share a bin are put in order by the rest of the time course."""
    return field.peak_ms + 1e-3 * float(lags_ms @ np.square(field.time_course))


def _features(alike: list[ReceptiveField]) -> tuple[np.ndarray, np.ndarray]:
    """(cells, features), and how far the usual scatter of latency would move each cell."""
    courses = np.stack([field.time_course for field in alike]).astype(float)
    curves = np.stack([_filled(field.nonlinearity) for field in alike])
    # The leading components keep the shapes of the time courses, and little of their noise.
    basis = np.linalg.svd(courses, full_matrices=False)[2][:COMPONENTS].T / TIME_COURSE
    sigmas = np.array([[field.sigma_pixels or 0] for field in alike])
    others = np.hstack(
        [
            np.log(np.hypot(sigmas, 0.5)) / SIZE,  # Sizes well below a pixel cannot be told apart.
            _unit(curves - curves.mean(axis=1, keepdims=True)) / NONLINEARITY,
            _unit(np.stack([field.colours for field in alike])) / COLOUR,
        ]
    )
    # A later peak moves weight over each bin's edge, in proportion to the lag of that edge.
    moved = LATENCY * np.arange(1, courses.shape[1]) * (courses[:, 1:] + courses[:, :-1]) / 2
    stretches = np.diff(moved, prepend=0, append=moved[:, -1:].sum(axis=1, keepdims=True))
    return np.hstack([courses @ basis, others]), np.hstack([stretches @ basis, 0 * others])


def _filled(curve: np.ndarray) -> np.ndarray:
    """A movie may never reach some of the drives."""
    known = np.isfinite(curve)
    return np.interp(DRIVES, DRIVES[known], curve[known]) if known.any() else 0 * DRIVES


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


@dataclass(eq=False)
class _Group:
    members: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Twice the negative log density, but for a constant."""
        offsets = points - self.mean
        squares = (offsets * np.linalg.solve(self.covariance, offsets.T).T).sum(axis=1)
        return squares + np.linalg.slogdet(self.covariance)[1]


def _cluster(points: np.ndarray, stretches: np.ndarray) -> list[np.ndarray]:
    """The rows of each type."""
    from scipy.cluster.hierarchy import fcluster, ward

    if len(points) < 2 * FEWEST_CELLS:
        return [np.arange(len(points))]

    def group(members: np.ndarray) -> _Group:
        mean, stretch = points[members].mean(axis=0), stretches[members].mean(axis=0)
        offsets = points[members] - mean
        scatter = offsets.T @ offsets / len(members)
        # A few noisy cells do not span the features, and would seem tight along all the rest.
        noise = max(1, 2 * scatter.diagonal().mean())
        usual = noise * np.eye(len(mean)) + np.outer(stretch, stretch)
        return _Group(members, mean, scatter + (LEAST_DOUBT + 2 / (len(members) + 1)) * usual)

    gap = cache(_gap)
    labels = fcluster(ward(points), FIRST_GROUPS, "maxclust")
    for _ in range(3):
        groups = [group(np.flatnonzero(labels == label)) for label in np.unique(labels)]
        while len(groups) > 1:
            pair = min(combinations(groups, 2), key=lambda pair: gap(*pair))
            if gap(*pair) > 1:
                break
            merged = group(np.concatenate([each.members for each in pair]))
            groups = [merged, *(each for each in groups if each not in pair)]
        # A stray cell, or a few among very many, are more often badly measured than a type.
        fewest = max(FEWEST_CELLS, int(len(points) ** 0.5 / 3))
        groups = [each for each in groups if len(each.members) >= fewest] or groups[:1]
        labels = np.argmin(
            [each.distances(points) - 2 * np.log(len(each.members)) for each in groups], axis=0
        )
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _gap(first: _Group, second: _Group) -> float:
    """Their separation along Fisher's discriminant, over the least that makes two types."""
    difference = first.mean - second.mean
    direction = np.linalg.solve(first.covariance + second.covariance, difference)
    counts = [len(each.members) for each in (first, second)]
    variances = [direction @ each.covariance @ direction for each in (first, second)]
    # The tail of a cloud is narrow, so a small group must not make the pair seem so.
    spread = max(np.mean(variances), np.average(variances, weights=counts)) ** 0.5
    needed = SEPARATION + FOR_FEW / np.mean(counts) ** 0.5
    needed += FOR_STRAGGLERS * np.log(np.mean(counts) / min(counts))
    return float(direction @ difference / spread / needed) if spread else 0.0
