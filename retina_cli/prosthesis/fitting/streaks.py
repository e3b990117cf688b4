"""The ink that single electrodes give under the Axon Map, without drawing a percept.

A segment at distance d lights a pixel that lies L further out along its axon by exp(-q / 2), with
q = d² / rho² + L² / lambda². So ink, at 1/sqrt(e) of the peak, is where the least q is under 1.
"""

from typing import NamedTuple

import numpy as np

from retina_cli.core.simd import compiled
from retina_cli.prosthesis.phosphenes.axon_map.routes import Routes

Array = np.ndarray
# Ink fades out over this much of sqrt(q) on both sides of 1, so that it changes smoothly.
FADE = 0.12
REACH = (1 + FADE) ** 2
CHUNK = 16
MOST_REMEMBERED = 100_000


class Axons(NamedTuple):
    """Routes, arranged to go from a segment to the pixels that it can light."""

    segments: Array
    """(segments, 3): x, y and the path along the bundles, in microns."""
    chunks: Array
    """(chunks, 3): the centre and radius of each run of CHUNK segments."""
    downstream: Array
    """(segments, 2): the range of pixels that join its bundle there or further out."""
    pixels: Array
    """(pixels, 4): x and y in degrees, and the path at the joint and at the pixel itself."""


def arrange(routes: Routes, degrees: Array) -> Axons:
    order, count = np.argsort(routes.soma, kind="stable"), len(routes.points)
    soma, index = routes.soma[order], np.arange(count)
    ends = np.append(np.unique(routes.origin), count)
    bundle_end = ends[np.searchsorted(ends, index, side="right")]
    downstream = np.searchsorted(soma, np.column_stack([index, bundle_end]))
    runs = np.pad(routes.points, ((0, -count % CHUNK), (0, 0)), "edge").reshape(-1, CHUNK, 2)
    centres = runs.mean(axis=1)
    radii = np.linalg.norm(runs - centres[:, None], axis=2).max(axis=1)
    return Axons(
        np.column_stack([routes.points, routes.path]),
        np.column_stack([centres, radii]),
        downstream,
        np.column_stack([degrees[order], routes.path[soma], routes.soma_path[order]]),
    )


class Streaks:
    """The ink of sources on one eye's axons. A fit comes back to many, so they are remembered."""

    def __init__(self, axons: Axons) -> None:
        self.axons = axons
        self._known: dict[bytes, Array] = {}

    def moments(self, sources: Array) -> Array:
        """As `ink_moments`."""
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        keys = [source.tobytes() for source in sources]
        new = {key: row for row, key in enumerate(keys) if key not in self._known}
        if new:
            found = ink_moments(*self.axons, sources[list(new.values())])
            self._known.update(zip(new, found, strict=True))
        return np.array([self._known[key] for key in keys])


@compiled
def ink_moments(
    segments: Array, chunks: Array, downstream: Array, pixels: Array, sources: Array
) -> Array:
    """`sources` (N, 4) are x, y, rho and lambda. Gives the sums of `shapes.from_moments`."""
    moments = np.zeros((len(sources), 6))
    least, lit = np.full(len(pixels), np.inf), np.empty(len(pixels), np.int64)
    for source in range(len(sources)):
        x, y, rho, lam = sources[source]
        count, peak = 0, np.inf
        for chunk in range(len(chunks)):
            reach = 1.5 * rho + chunks[chunk, 2]
            if (chunks[chunk, 0] - x) ** 2 + (chunks[chunk, 1] - y) ** 2 > reach * reach:
                continue
            for at in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(segments))):
                across = ((segments[at, 0] - x) ** 2 + (segments[at, 1] - y) ** 2) / (rho * rho)
                peak = min(peak, across)
                if across > REACH + peak:
                    continue
                end = segments[at, 2] + lam * np.sqrt(REACH + peak - across)
                for pixel in range(downstream[at, 0], downstream[at, 1]):
                    if pixels[pixel, 2] > end:
                        break
                    if least[pixel] == np.inf:
                        lit[count] = pixel
                        count += 1
                    along = (pixels[pixel, 3] - segments[at, 2]) / lam
                    least[pixel] = min(least[pixel], across + along * along)
        for pixel in lit[:count]:
            ink = min(0.5 + (1 - np.sqrt(least[pixel] - peak)) / (2 * FADE), 1.0)
            least[pixel] = np.inf
            if ink > 0:
                right, up = pixels[pixel, 0], pixels[pixel, 1]
                for at, term in enumerate((1.0, right, up, right * right, up * up, right * up)):
                    moments[source, at] += ink * term
    return moments
