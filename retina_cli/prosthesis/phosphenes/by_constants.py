"""Percepts as a function of rho, lambda and the electrodes' places, for autograd.

Nothing is prepared for one value of them, as the kernels' tables are. So this is far slower, and
suits the few sparse stimuli of a fit.
"""

import numpy as np
import torch
from torch import Tensor

from retina_cli.prosthesis.phosphenes.axon_map.building import LENGTH_IN_LAMBDAS
from retina_cli.prosthesis.phosphenes.axon_map.routes import trace_routes
from retina_cli.prosthesis.phosphenes.base import PhospheneModel
from retina_cli.prosthesis.phosphenes.biphasic.effects import BiphasicConstants


def percepts_by_constants(
    model: PhospheneModel, stimuli: Tensor, places: Tensor, rho: Tensor, lam: Tensor | None
) -> Tensor:
    """Stimuli in the model's units, and places (electrodes, 2) in microns, to (N, pixels)."""
    alive = stimuli.new_tensor(model.layout.alive)
    if lam is None:
        pixels = places.new_tensor(model.tables["pixel_microns"]).reshape(-1, 2)
        return (stimuli * alive) @ _exponents(pixels, places, rho).exp().T
    routes = trace_routes(model.layout, model.constants, model.resolution)  # type: ignore[arg-type]
    # From each pixel's cell body towards the optic disc, and padded with the last segment.
    steps = np.arange((routes.soma - routes.origin).max() + 1)
    along = np.maximum(routes.soma[:, None] - steps, routes.origin[:, None])
    travelled = places.new_tensor(routes.soma_path[:, None] - routes.path[along]) / lam
    points, axons = places.new_tensor(routes.points), torch.as_tensor(along, device=places.device)
    if isinstance(model.constants, BiphasicConstants):
        peaks, sizes, streaks = model.constants.effects(stimuli)
    else:
        peaks, sizes, streaks = stimuli, torch.ones_like(stimuli), torch.ones_like(stimuli)
    percepts, rows = [], torch.arange(len(axons), device=places.device)
    for peak, size, streak in zip(peaks * alive, sizes, streaks, strict=True):
        with torch.no_grad():
            responses = torch.zeros_like(travelled)
            for shared in streak[peak != 0].unique():
                on = (peak != 0) & (streak == shared)
                fields = (_exponents(points, places[on], rho) / size[on]).exp() @ peak[on]
                responses += fields[axons] * (-0.5 * travelled**2 / shared).exp()
            winners = (responses.abs() * (travelled < LENGTH_IN_LAMBDAS)).argmax(dim=1)
        # Only a pixel's winning segment has a gradient.
        exponents = _exponents(points[axons[rows, winners]], places, rho) / size
        percepts.append(
            (exponents - 0.5 * travelled[rows, winners, None] ** 2 / streak).exp() @ peak
        )
    blending, side = places.new_tensor(routes.blending), model.resolution
    stacked = torch.stack(percepts)
    return (blending @ stacked.view(-1, side, side)).flatten(1) if len(blending) else stacked


def _exponents(points: Tensor, places: Tensor, rho: Tensor) -> Tensor:
    """(points, electrodes): the logarithm of each electrode's Gaussian at each point."""
    dx, dy = (points[:, None, axis] - places[:, axis] for axis in (0, 1))
    return (dx * dx + dy * dy) * (-0.5 / rho**2)
