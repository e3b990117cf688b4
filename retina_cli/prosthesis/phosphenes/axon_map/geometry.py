"""The Axon Map, factored for the kernel.

A pixel is the `sensitivity * field` of largest magnitude along its axon, and the field at an axon
segment is linear in the stimulus. Along a short block of segments the field is smooth, so the
block's segment-by-electrode matrix is `basis @ mixing`, of a rank far below either size.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from retina_cli.core.reading.arrays import spans
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.layout import Layout

# Segments in a block: 64 stimuli's fields along them then fit the processor's fastest cache.
BLOCK = 48
# Each of the three cuts below moves a pixel by at most this times the largest amplitude.
TOLERANCE = 1e-6
# Products of smaller factors can be subnormal, which Intel processors multiply very slowly.
NEGLIGIBLE = 1e-12


class Geometry(NamedTuple):
    blocks: np.ndarray
    """Where each block starts in basis, electrodes, mixing and reaches. A last row ends them."""
    basis: np.ndarray
    """(segments, BLOCK or less), of which a block uses its first `rank` columns."""
    electrodes: np.ndarray
    """The electrodes near each block."""
    mixing: np.ndarray
    """Each block's (rank, near electrodes) matrix, flattened."""
    reaches: np.ndarray
    """Each stretch of a block that a pixel's axon follows: pixel, first segment, length, and
    where it starts in sensitivity."""
    sensitivity: np.ndarray
    blending: np.ndarray
    """(resolution, resolution), or empty without meridian blending."""


def build_geometry(layout: Layout, constants: AxonMapConstants, resolution: int) -> Geometry:
    from retina_cli.core.resources import require_memory
    from retina_cli.prosthesis.phosphenes.axon_map.anatomy import blending_matrix, build_model

    # pulse2percept holds about 60 bytes for each of the 28-micron segments within 3.7 lambda.
    require_memory(resolution**2 * min(constants.lambda_um / 7.5, 250) * 60, "Lower --resolution.")
    model = build_model(layout, constants, resolution)
    bundles, bundle_of_pixel, soma = model.routes
    lengths = model.axon_idx_end - model.axon_idx_start
    builder = _Builder(layout, constants.rho_um)
    for bundle in np.unique(bundle_of_pixel[lengths > 0]):
        pixels = np.flatnonzero((bundle_of_pixel == bundle) & (lengths > 0))
        segments = np.arange((soma - lengths + 1)[pixels].min(), soma[pixels].max() + 1)
        # An axon is listed from its soma back towards the optic disc.
        back = soma[pixels, None] - segments
        on_axon = (back >= 0) & (back < lengths[pixels, None])
        sensitivity = np.zeros(back.shape)
        rows = model.axon_idx_start[pixels, None] + back
        sensitivity[on_axon] = model.axon_contrib[rows[on_axon], 2]
        for block in spans(len(segments), -(-len(segments) // -(-len(segments) // BLOCK))):
            builder.add_block(bundles[bundle][segments[block]], pixels, sensitivity[:, block])
    return builder.finish(
        blending_matrix(model) if constants.meridian_blend_deg else np.empty((0, 0))
    )


class _Builder:
    def __init__(self, layout: Layout, rho: float) -> None:
        self.layout, self.rho = layout, rho
        self.parts: dict[str, list[Any]] = defaultdict(list)
        self.starts = [np.zeros(4, np.int64)]
        self.entries = 0

    def add_block(self, points: np.ndarray, pixels: np.ndarray, sensitivity: np.ndarray) -> None:
        """`points` is (segments, 2) and `sensitivity` (pixels, segments), zero off the axon."""
        offsets = points.astype(np.float32)[:, None] - self.layout.microns.astype(np.float32)
        distances = np.square(offsets, dtype=np.float64).sum(axis=2)
        spread = np.exp(-distances / (2 * self.rho**2)) * self.layout.alive

        # First cut: ends of axons that are too faint to matter.
        matters = sensitivity * spread.sum(axis=1) > TOLERANCE
        if not (seen := matters.any(axis=1)).any():
            return
        pixels, sensitivity, matters = pixels[seen], sensitivity[seen], matters[seen]
        weight = np.maximum(sensitivity.max(axis=0), 1e-9)
        spread *= weight[:, None]

        # Second cut: far electrodes.
        by_strength = np.argsort(spread.max(axis=0))
        ignored = np.cumsum(spread[:, by_strength], axis=1).max(axis=0)
        near = np.sort(by_strength[ignored >= TOLERANCE])

        # Third cut: rank. The root of the count turns a row's length into a bound on its sum.
        left, values, right = np.linalg.svd(spread[:, near], full_matrices=False)
        basis = left * values
        residuals = np.cumsum(basis[:, ::-1] ** 2, axis=1).max(axis=0)
        rank = max(1, int((np.sqrt(residuals * len(near)) > TOLERANCE).sum()))

        first = matters.argmax(axis=1)
        counts = matters.shape[1] - matters[:, ::-1].argmax(axis=1) - first
        places = np.arange(len(points)) - first[:, None]
        kept = (sensitivity / weight)[(places >= 0) & (places < counts[:, None])]
        starts = self.entries + np.cumsum(counts) - counts
        self.entries += len(kept)
        self.parts["basis"].append(basis[:, :rank])
        self.parts["electrodes"].append(near)
        self.parts["mixing"].append(right[:rank].ravel())
        self.parts["reaches"].append(np.column_stack([pixels, first, counts, starts]))
        self.parts["sensitivity"].append(kept.astype(np.float32))
        sizes = np.array([len(points), len(near), rank * len(near), len(pixels)])
        self.starts.append(self.starts[-1] + sizes)

    def finish(self, blending: np.ndarray) -> Geometry:
        def joined(name: str, dtype: type, *row: int) -> np.ndarray:
            values: np.ndarray = np.concatenate(
                [np.empty((0, *row)), *self.parts[name]], dtype=dtype, casting="unsafe"
            )
            values[np.abs(values) < NEGLIGIBLE] = 0
            return values

        width = max((basis.shape[1] for basis in self.parts["basis"]), default=1)
        self.parts["basis"] = [
            np.pad(basis, ((0, 0), (0, width - basis.shape[1]))) for basis in self.parts["basis"]
        ]
        return Geometry(
            blocks=np.array(self.starts),
            basis=joined("basis", np.float32, width),
            electrodes=joined("electrodes", np.int64),
            mixing=joined("mixing", np.float32),
            reaches=joined("reaches", np.int64, 4),
            sensitivity=joined("sensitivity", np.float32),
            blending=np.ascontiguousarray(blending, np.float32),
        )
