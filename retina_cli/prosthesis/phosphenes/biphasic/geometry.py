"""The axons, arranged for the biphasic kernel. The tables hardly grow with the electrodes.

The stretches of the bundles that pixels' axons follow are laid end to end, as one run of segments.
That is cut into pieces, and the pieces of neighbouring bundles form a tile.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.biphasic.interpolation import (
    BUNDLES,
    STEPS,
    WIDTHS,
    Scheme,
    fit_schemes,
)
from retina_cli.prosthesis.phosphenes.layout import Layout

NODES_AT_ONCE = 32


class Geometry(NamedTuple):
    """Lengths are in microns."""

    electrodes: np.ndarray
    """(2, electrodes): x and y."""
    segments: np.ndarray
    """(3, segments): x, y, and the length along the bundle."""
    pixels: np.ndarray
    """The pixels that have an axon, and are needed."""
    axons: np.ndarray
    """(those pixels, 2): the first segment of each axon, and the last, which is at the soma."""
    somas: np.ndarray
    """(those pixels,): the length along the bundle at which sensitivity would be 1."""
    pieces: np.ndarray
    """(tiles, BUNDLES): the first segment of each of a tile's pieces, and then -1."""
    boxes: np.ndarray
    """(tiles, 4): the centre of a rectangle around each tile, and half its sides."""
    least_variances: np.ndarray
    """(schemes,): that of the narrowest Gaussian which each can interpolate."""
    schemes: np.ndarray
    """(tiles, schemes, 4): how many bundles and steps have nodes, and where the scheme starts in
    nodes and in weights."""
    nodes: np.ndarray
    """(2, nodes): x and y."""
    weights: np.ndarray
    """Each scheme's (bundles, BUNDLES) weights and then its (steps, STEPS), flattened."""
    blending: np.ndarray
    """(resolution, resolution), or empty without meridian blending."""


def build_geometry(layout: Layout, constants: AxonMapConstants, resolution: int) -> Geometry:
    from retina_cli.core.resources import require_memory
    from retina_cli.prosthesis.phosphenes.axon_map.anatomy import blending_matrix, build_model

    # pulse2percept holds about 60 bytes for each of the 28-micron segments within 3.7 lambda.
    require_memory(resolution**2 * min(constants.lambda_um / 7.5, 250) * 60, "Lower --resolution.")
    model = build_model(layout, constants, resolution)
    needed, blending = layout.needed(resolution), np.empty((0, 0))
    if constants.meridian_blend_deg:
        blending = blending_matrix(model)
        needed = (blending.T @ needed.reshape(resolution, -1) > 1e-7).ravel()
    segments, pixels, axons, somas, tiles = _trace(
        model, needed, layout.microns, constants.lambda_um
    )
    places = [segments[starts[:, None] + np.arange(STEPS), :2] for starts in tiles]
    low, high = (np.array([end(each, axis=(0, 1)) for each in places]) for end in (np.min, np.max))
    schemes, nodes, weights = _pack([fit_schemes(each, constants.rho_um) for each in places])
    pieces = np.full((len(tiles), BUNDLES), -1)
    for row, starts in zip(pieces, tiles, strict=True):
        row[: len(starts)] = starts

    def single(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values, np.float32)

    return Geometry(
        electrodes=single(layout.microns.T),
        segments=single(segments.T),
        pixels=pixels,
        axons=axons,
        somas=single(somas),
        pieces=pieces,
        boxes=single(np.hstack([high + low, high - low]).reshape(-1, 4) / 2),
        least_variances=single(np.append(WIDTHS * constants.rho_um, 0) ** 2),
        schemes=schemes,
        nodes=single(nodes.T),
        weights=single(weights),
        blending=single(blending),
    )


def _trace(
    model: Any, needed: np.ndarray, electrodes: np.ndarray, lam: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
    """`Geometry`'s segments (transposed), pixels, axons and somas, and each tile's pieces."""
    bundles, bundle_of_pixel, soma = model.routes
    lengths = model.axon_idx_end - model.axon_idx_start
    pixels = np.flatnonzero(needed & (lengths > 0))
    pixels = pixels[np.lexsort((soma[pixels], bundle_of_pixel[pixels]))]
    axons = np.column_stack([soma - lengths + 1, soma])[pixels].astype(np.int64)
    # The far end of an axon has the sensitivity that gives its distance most precisely.
    faintest = model.axon_contrib[model.axon_idx_end[pixels] - 1, 2].astype(float)
    somas = lam * np.sqrt(-2 * np.log(faintest))
    stretches, total = [np.empty((0, 3))], 0
    abreast = defaultdict(list)
    used, firsts, counts = np.unique(bundle_of_pixel[pixels], return_index=True, return_counts=True)
    for bundle, first, count in zip(used, firsts, counts, strict=True):
        own = slice(first, first + count)
        ends = axons[own]
        stop = (int(ends.max()) // STEPS + 1) * STEPS
        points = _extended(bundles[bundle].astype(float), stop)
        along = np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]
        along -= along[(ends[0, 1] + ends[-1, 1]) // 2]  # Small numbers round less.
        somas[own] += along[ends[:, 0]]
        ends[:, 0] = ends[:, 0].clip(_approach(points, electrodes), ends[:, 1])
        start = ends.min() // STEPS * STEPS
        stretches.append(np.column_stack([points, along])[start:])
        ends += total - start
        # A bundle's nth segment is as far from the optic disc as its neighbours' nth.
        for step in range(start, stop, STEPS):
            abreast[step].append(total)
            total += STEPS
    tiles = [
        tile for row in abreast.values() for tile in np.array_split(row, -(-len(row) // BUNDLES))
    ]
    return np.concatenate(stretches), pixels, axons, somas, tiles


def _extended(points: np.ndarray, count: int) -> np.ndarray:
    """A bundle's first `count` points. Past its end it goes on smoothly, so as to interpolate."""
    if count <= len(points):
        return points[:count]
    tail = points[-16:]
    cubic = np.linalg.lstsq(np.vander(np.arange(-len(tail), 0), 4), tail, rcond=None)[0]
    return np.vstack([points, np.vander(np.arange(count - len(points)), 4) @ cubic])


def _approach(points: np.ndarray, electrodes: np.ndarray) -> int:
    """For how many segments a bundle nears every electrode, as it leaves the optic disc.

    None of those can outshine the next, which has a stronger field and is closer to the soma.
    """
    steps, middles = np.diff(points, axis=0), (points[1:] + points[:-1]) / 2
    nears = (electrodes @ steps.T).min(axis=0) >= (steps * middles).sum(axis=1)
    return int(np.append(nears, False).argmin())


def _pack(tiles: list[list[Scheme]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Geometry`'s schemes, nodes (transposed) and weights."""
    schemes = np.zeros((len(tiles), len(WIDTHS) + 1, 4), np.int64)
    nodes, weights, starts = [np.empty((0, 2))], [np.empty(0)], np.zeros(2, np.int64)
    # Width by width, since a stimulus mostly uses the same one in every tile.
    for width, tile in np.ndindex(schemes.shape[1], len(tiles)):
        places, across, along = tiles[tile][width]
        schemes[tile, width] = len(across), len(along), *starts
        padded = -(-len(across) * len(along) // NODES_AT_ONCE) * NODES_AT_ONCE
        nodes.append(np.resize(places, (padded, 2)))
        wide = np.zeros((len(across), BUNDLES))
        wide[:, : across.shape[1]] = across
        weights.append(np.append(wide, along))
        starts += padded, len(weights[-1])
    return schemes, np.concatenate(nodes), np.concatenate(weights)
