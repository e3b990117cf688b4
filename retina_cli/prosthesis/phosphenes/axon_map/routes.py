"""The way that each pixel's axon takes. It depends on neither rho, lambda nor the electrodes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from retina_cli.core.storage.cache import cached, code_version
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.layout import Layout

# Neighbouring axons lie closer than this, wherever any are traced.
WIDEST_GAP_UM = 300
MOST_MICRONS_A_DEGREE = 300


class Routes(NamedTuple):
    points: np.ndarray
    """(segments, 2) in microns. Each bundle in turn, from the optic disc outwards."""
    path: np.ndarray
    """(segments,): microns along the bundles, as if they were joined end to end."""
    origin: np.ndarray
    """(pixels,): the first segment of each one's bundle."""
    soma: np.ndarray
    """(pixels,): the segment where each one's axon joins its bundle."""
    soma_path: np.ndarray
    """(pixels,): `path` there, and on to the pixel itself."""
    blending: np.ndarray
    """(resolution, resolution), or empty without meridian blending."""


def trace_routes(layout: Layout, constants: AxonMapConstants, resolution: int) -> Routes:
    """Cached, so that patients who share an eye and a field need not import pulse2percept."""
    code = code_version(("prosthesis/phosphenes/axon_map",), ("pulse2percept", "scipy"))
    eye = [layout.eye, constants.optic_disc_deg, constants.meridian_blend_deg]
    key = [*eye, layout.field.tolist(), resolution, code]
    return Routes(
        **cached("routes", key, lambda: trace_afresh(layout, constants, resolution)._asdict())
    )


def stranded(routes: Routes, layout: Layout, resolution: int) -> np.ndarray:
    """(electrodes,): whether each surely lies beyond the traced axons, judged by its pixel."""
    gaps = (routes.soma_path - routes.path[routes.soma]).reshape(resolution, -1)[::-1]
    size = layout.pixel_size_deg(resolution)
    places = (layout.degrees - layout.field[::2]) / size
    nearest = places.round().clip(0, resolution - 1).astype(int)
    away = MOST_MICRONS_A_DEGREE * np.linalg.norm((places - nearest) * size, axis=1)
    return gaps[nearest[:, 1], nearest[:, 0]] - away > WIDEST_GAP_UM


def trace_afresh(
    layout: Layout, constants: AxonMapConstants, resolution: int, bend: float = 0
) -> Routes:
    from retina_cli.prosthesis.phosphenes.axon_map.anatomy import blending_matrix, build_model

    # One electrode and the shortest axons spare pulse2percept all but the tracing.
    lone = replace(layout, names=layout.names[:1], microns=layout.microns[:1])
    model = build_model(lone, constants.model_copy(update={"lambda_um": 10.0}), resolution, bend)
    bundles, bundle_of_pixel, soma = model.routes
    used, bundle_of_pixel = np.unique(bundle_of_pixel, return_inverse=True)
    points = np.concatenate([bundles[index] for index in used], dtype=np.float64)
    origin = np.cumsum([0, *(len(bundles[index]) for index in used)])[bundle_of_pixel]
    path = np.r_[0, np.cumsum(np.hypot(*np.diff(points, axis=0).T))]
    pixels = np.column_stack([model.grid.ret.x.ravel(), model.grid.ret.y.ravel()])
    soma = origin + soma
    soma_path = path[soma] + np.hypot(*(points[soma] - pixels).T)
    blending = blending_matrix(model) if constants.meridian_blend_deg else np.empty((0, 0))
    return Routes(points, path, origin, soma, soma_path, blending.astype(np.float32))
