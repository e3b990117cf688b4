"""Percepts as a function of rho, lambda and the electrodes' places, for autograd.

Nothing is prepared for one value of them, as the kernels' tables are. So this is far slower, and
suits the few sparse stimuli of a fit.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from retina_cli.prosthesis.phosphenes.axon_map.building import LENGTH_IN_LAMBDAS
from retina_cli.prosthesis.phosphenes.axon_map.routes import Routes, trace_routes
from retina_cli.prosthesis.phosphenes.base import PhospheneModel
from retina_cli.prosthesis.phosphenes.biphasic.effects import BiphasicConstants
from retina_cli.prosthesis.phosphenes.blending import blended


class PerceptsByConstants:
    def __init__(self, model: PhospheneModel) -> None:
        self.model = model

    @cached_property
    def _axons(self) -> tuple[Routes, np.ndarray, np.ndarray]:
        """The routes, and as (pixels, longest axon) each axon's segments and their microns from
        the cell body. An axon runs towards the optic disc, and is padded with its last segment."""
        model = self.model
        routes = trace_routes(model.layout, model.constants, model.resolution)  # type: ignore[arg-type]
        steps = np.arange((routes.soma - routes.origin).max() + 1)
        segments = np.maximum(routes.soma[:, None] - steps, routes.origin[:, None])
        microns = routes.soma_path[:, None] - routes.path[segments]
        return routes, segments, microns.astype(np.float32)

    def __call__(self, stimuli: Tensor, places: Tensor, rho: Tensor, lam: Tensor | None) -> Tensor:
        """Stimuli in the model's units, and places (electrodes, 2) in microns, to (N, pixels)."""
        model, alive = self.model, stimuli.new_tensor(self.model.layout.alive)
        if lam is None:
            pixels = places.new_tensor(model.tables["pixel_microns"]).reshape(-1, 2)
            return (stimuli * alive) @ _exponents(pixels, places, rho).exp().T
        routes, *tables = self._axons
        axons, microns = (torch.as_tensor(table, device=places.device) for table in tables)
        points, travelled = places.new_tensor(routes.points), microns / lam.detach()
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
            across = _exponents(points[axons[rows, winners]], places, rho) / size
            along = -0.5 * (microns[rows, winners, None] / lam) ** 2 / streak
            percepts.append((across + along).exp() @ peak)
        return blended(places.new_tensor(routes.blending), torch.stack(percepts))


def _exponents(points: Tensor, places: Tensor, rho: Tensor) -> Tensor:
    """(points, electrodes): the logarithm of each electrode's Gaussian at each point."""
    dx, dy = (points[:, None, axis] - places[:, axis] for axis in (0, 1))
    return (dx * dx + dy * dy) * (-0.5 / rho**2)
