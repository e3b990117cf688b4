"""The axons, arranged for the biphasic kernel. Nothing here grows with the number of electrodes.

The stretches of the bundles that pixels' axons follow are laid end to end, as one run of segments.
That is cut into pieces, and pieces that lie close together on the retina form a tile.
"""

from typing import Any, NamedTuple

import numpy as np

from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.biphasic.interpolation import PIECE, narrowest_widths, schemes
from retina_cli.prosthesis.phosphenes.layout import Layout

TILE = 32
"""Pieces in a tile."""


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
    tiles: np.ndarray
    """(tiles, PIECE, 2, TILE): x and y again, with one piece in each lane."""
    starts: np.ndarray
    """(tiles, TILE): each piece's first segment."""
    boxes: np.ndarray
    """(tiles, 4): the centre of a rectangle around each tile, and half its sides."""
    least_variances: np.ndarray
    """(tiles, schemes): the narrowest Gaussian that each scheme can interpolate."""
    node_counts: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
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
    segments, pixels, axons, somas = _trace(model, needed, layout.microns, constants.lambda_um)

    pieces = segments[:, :2].reshape(-1, PIECE, 2)
    members = np.array(_neighbours(np.arange(len(pieces)), pieces.mean(axis=1)), int)
    members = members.reshape(-1, TILE)
    tiles = pieces[members]
    low, high = tiles.min(axis=(1, 2)), tiles.max(axis=(1, 2))
    widths = narrowest_widths(pieces)[members].max(axis=1)
    counts, nodes, weights = schemes()

    def single(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values, np.float32)

    return Geometry(
        electrodes=single(layout.microns.T),
        segments=single(segments.T),
        pixels=pixels,
        axons=axons,
        somas=single(somas),
        tiles=single(tiles.transpose(0, 2, 3, 1)),
        starts=members * PIECE,
        boxes=single(np.hstack([high + low, high - low]) / 2),
        least_variances=single(widths**2),
        node_counts=counts,
        nodes=nodes,
        weights=weights,
        blending=single(blending),
    )


def _trace(
    model: Any, needed: np.ndarray, electrodes: np.ndarray, lam: float
) -> tuple[np.ndarray, ...]:
    """`Geometry`'s segments (transposed), pixels, axons and somas."""
    bundles, bundle_of_pixel, soma = model.routes
    lengths = model.axon_idx_end - model.axon_idx_start
    pixels = np.flatnonzero(needed & (lengths > 0))
    pixels = pixels[np.lexsort((soma[pixels], bundle_of_pixel[pixels]))]
    axons = np.column_stack([soma - lengths + 1, soma])[pixels].astype(np.int64)
    # The far end of an axon has the sensitivity that gives its distance most precisely.
    faintest = model.axon_contrib[model.axon_idx_end[pixels] - 1, 2].astype(float)
    somas = lam * np.sqrt(-2 * np.log(faintest))
    stretches, total = [np.empty((0, 3))], 0
    used, firsts, counts = np.unique(bundle_of_pixel[pixels], return_index=True, return_counts=True)
    for bundle, first, count in zip(used, firsts, counts, strict=True):
        points, own = bundles[bundle].astype(float), slice(first, first + count)
        ends = axons[own]
        along = np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]
        along -= along[(ends[0, 1] + ends[-1, 1]) // 2]  # Small numbers round less.
        somas[own] += along[ends[:, 0]]
        ends[:, 0] = ends[:, 0].clip(_approach(points, electrodes), ends[:, 1])
        length = -(-(ends.max() + 1 - ends.min()) // PIECE) * PIECE
        start = max(0, ends.max() + 1 - length)
        rows = np.minimum(start + np.arange(length), len(points) - 1)
        stretches.append(np.column_stack([points, along])[rows])
        ends += total - start
        total += length
    return np.concatenate(stretches), pixels, axons, somas


def _approach(points: np.ndarray, electrodes: np.ndarray) -> int:
    """For how many segments a bundle nears every electrode, as it leaves the optic disc.

    None of those can outshine the next, which has a stronger field and is closer to the soma.
    """
    steps, middles = np.diff(points, axis=0), (points[1:] + points[:-1]) / 2
    nears = (electrodes @ steps.T).min(axis=0) >= (steps * middles).sum(axis=1)
    return int(np.append(nears, False).argmin())


def _neighbours(pieces: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """Halve `pieces` across their longer side until tiles remain. The last repeats some."""
    if len(pieces) <= TILE:
        return [np.resize(pieces, TILE)] if len(pieces) else []
    places = centres[pieces]
    ordered = pieces[np.argsort(places[:, np.ptp(places, axis=0).argmax()])]
    half = -(-len(pieces) // (2 * TILE)) * TILE
    return _neighbours(ordered[:half], centres) + _neighbours(ordered[half:], centres)
