"""From the routes of the axons and the places of the electrodes to a `Geometry`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from retina_cli.core.resources import require_memory
from retina_cli.prosthesis.phosphenes.axon_map.geometry import BLOCK, TOLERANCE, Geometry
from retina_cli.prosthesis.phosphenes.axon_map.low_rank import factorise
from retina_cli.prosthesis.phosphenes.axon_map.routes import Routes
from retina_cli.prosthesis.phosphenes.axon_map.sources import Sources

# pulse2percept ends an axon where its sensitivity falls to this.
LEAST_SENSITIVITY = 1e-3
LENGTH_IN_LAMBDAS = np.sqrt(-2 * np.log(LEAST_SENSITIVITY))
# A Gaussian is below 3e-11 beyond this many standard deviations.
REACH = 7.0
# Products of smaller factors can be subnormal, which Intel processors multiply very slowly.
NEGLIGIBLE = 1e-12
# Blocks that are built first, to foresee the memory that all will take.
SAMPLE = 32


class Stretch(NamedTuple):
    """At most BLOCK segments of a bundle, and the pixels whose axons follow some of them."""

    segments: np.ndarray
    pixels: np.ndarray


class Block(NamedTuple):
    """One block's rows of each table."""

    basis: np.ndarray
    electrodes: np.ndarray
    mixing: np.ndarray
    reaches: np.ndarray
    sensitivity: np.ndarray
    best_segment: np.ndarray
    """(reaches,): the segment of each that the electrodes drive best."""
    best_drive: np.ndarray


def build_geometry(routes: Routes, sources: Sources, lam: float, needed: np.ndarray) -> Geometry:
    """`needed` (pixels,) says which pixels to build."""
    length = lam * LENGTH_IN_LAMBDAS
    ends = np.searchsorted(routes.path, routes.soma_path - length, side="right")
    ends = np.maximum(ends, routes.origin)
    stretches = list(_stretches(routes, ends, np.flatnonzero(needed & (ends <= routes.soma))))

    def build(chosen: list[Stretch]) -> list[tuple[int, Block]]:
        built = []
        for segments, pixels in chosen:
            distance = (routes.soma_path[pixels] - routes.path[segments, None]) / lam
            on_axon = (segments[:, None] >= ends[pixels]) & (
                segments[:, None] <= routes.soma[pixels]
            )
            sensitivity = np.exp(-0.5 * distance**2, where=on_axon, out=np.zeros(on_axon.shape)).T
            if block := _block(routes.points[segments], sources, pixels, sensitivity):
                built.append((len(segments), block))
        return built

    step = max(1, len(stretches) // SAMPLE)
    size = step * sum(table.nbytes for _, block in build(stretches[::step]) for table in block)
    # The blocks, and then the same again while they are joined.
    require_memory(2 * size, "Lower --resolution, lambda_um or the count of electrodes.")
    return _join(build(stretches), len(needed))


def _stretches(routes: Routes, ends: np.ndarray, pixels: np.ndarray) -> Iterator[Stretch]:
    if not len(pixels):
        return
    pixels = pixels[np.argsort(routes.origin[pixels], kind="stable")]
    for members in np.split(pixels, np.flatnonzero(np.diff(routes.origin[pixels])) + 1):
        first, last = ends[members], routes.soma[members]
        low, high = int(first.min()), int(last.max()) + 1
        size = -(-(high - low) // -(-(high - low) // BLOCK))
        for start in range(low, high, size):
            if len(followers := members[(first < start + size) & (last >= start)]):
                yield Stretch(np.arange(start, min(start + size, high)), followers)


def _block(
    points: np.ndarray, sources: Sources, pixels: np.ndarray, sensitivity: np.ndarray
) -> Block | None:
    """`points` is (segments, 2) and `sensitivity` (pixels, segments), zero off the axon."""
    (x, y), (left, bottom), (right, top) = sources.microns, points.min(axis=0), points.max(axis=0)
    reach = REACH * sources.sigma
    inside = (x > left - reach) & (x < right + reach) & (y > bottom - reach) & (y < top + reach)
    near = np.flatnonzero(inside & (sources.strength > 0))
    distances = (x[near, None] - points[:, 0]) ** 2 + (y[near, None] - points[:, 1]) ** 2
    exponents = np.maximum(distances * (-0.5 / sources.sigma**2), -60)
    spread = np.exp(exponents) * sources.strength[near, None]

    # First cut: ends of axons that are too faint to matter.
    drive = sensitivity * spread.sum(axis=0)
    if not (seen := drive.max(axis=1) > TOLERANCE).any():
        return None
    pixels, sensitivity, drive = pixels[seen], sensitivity[seen], drive[seen]
    matters = drive > TOLERANCE
    first = matters.argmax(axis=1)
    counts = len(points) - matters[:, ::-1].argmax(axis=1) - first
    weight = np.maximum(sensitivity.max(axis=0), 1e-9)
    spread *= weight

    # Second cut: far electrodes.
    by_strength = np.argsort(spread.max(axis=1))
    ignored = np.cumsum(spread[by_strength], axis=0).max(axis=1)
    kept = np.sort(by_strength[ignored >= min(TOLERANCE, ignored[-1])])

    # Third cut: rank.
    mixing, basis = factorise(spread[kept], TOLERANCE)
    return Block(
        basis=_stored(basis, BLOCK),
        electrodes=near[kept].astype(np.int32),
        mixing=_stored(mixing, len(basis)).ravel(),
        reaches=np.array([pixels, np.zeros_like(pixels), first, counts], np.int32).T,
        sensitivity=_stored(sensitivity * matters / weight, BLOCK),
        best_segment=drive.argmax(axis=1),
        best_drive=drive.max(axis=1),
    )


def _stored(values: np.ndarray, width: int) -> np.ndarray:
    table = np.zeros((len(values), width), np.float32)
    np.copyto(table[:, : values.shape[1]], values, where=np.abs(values) > NEGLIGIBLE)
    return table


def _join(built: list[tuple[int, Block]], pixels: int) -> Geometry:
    rows, indices = np.empty((0, BLOCK), np.float32), np.empty(0, np.int32)
    last = Block(
        basis=rows,
        electrodes=indices,
        mixing=np.zeros(BLOCK, np.float32),
        reaches=indices.reshape(0, 4),
        sensitivity=rows,
        best_segment=indices,
        best_drive=np.empty(0),
    )
    segments, blocks = zip(*built, (0, last), strict=True)
    whole = Block(*map(np.concatenate, zip(*blocks, strict=True)))
    sizes = np.array([[len(table) for table in block[:4]] for block in blocks])
    reaches = np.ascontiguousarray(whole.reaches)
    reaches[:, 1] = np.repeat(np.arange(len(blocks)), sizes[:, 3])

    strongest_first = np.argsort(-whole.best_drive, kind="stable")
    driven, places = np.unique(reaches[strongest_first, 0], return_index=True)
    best, resting = strongest_first[places], np.full(pixels, -1)
    resting[driven] = best * BLOCK + whole.best_segment[best]
    starts = np.column_stack([np.cumsum(sizes, axis=0) - sizes, segments])
    return Geometry(starts, *whole[:3], reaches, whole.sensitivity, resting)
