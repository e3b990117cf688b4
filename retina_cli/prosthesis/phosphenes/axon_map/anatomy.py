"""The axons, as pulse2percept builds them. Importing this takes a second."""

import os
import warnings
from typing import Any

import numpy as np
from pulse2percept import implants
from pulse2percept.models.retina import AxonMapSpatial

from retina_cli.core.errors import RetinaError
from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants
from retina_cli.prosthesis.phosphenes.layout import Layout

# The mean curvature of bundles above and below the optic disc (Jansonius et al. 2009).
BETA_ABOVE, BETA_BELOW = -1.9, 0.5


class TracedAxonMap(AxonMapSpatial):
    """pulse2percept's model, keeping which bundle each pixel's axon follows, and from where."""

    def find_closest_axon(self, bundles: Any, *args: Any, **kwargs: Any) -> Any:
        found = super().find_closest_axon(bundles, *args, **kwargs)
        self.__dict__["routes"] = (bundles, *found[1:])  # The base class refuses new attributes.
        return found

    def _jansonius2009(self, phi0: float, **kwargs: Any) -> Any:
        bend = self.__dict__["bend"]
        return super()._jansonius2009(phi0, BETA_ABOVE + bend, BETA_BELOW + bend, **kwargs)


def build_model(
    layout: Layout, constants: AxonMapConstants, resolution: int, bend: float = 0
) -> TracedAxonMap:
    """`bend` is added to the constants of curvature, for an eye that is not the average one."""
    xmin, xmax, ymin, ymax = field = layout.field.tolist()
    places = zip(layout.names.tolist(), layout.microns.tolist(), strict=True)
    sources = {name: implants.PointSource(x, y, 0) for name, (x, y) in places}
    model = TracedAxonMap(
        implants.retina.RetinalImplant(implants.ElectrodeArray(sources), eye=layout.eye),
        rho=constants.rho_um,
        lam=constants.lambda_um,
        xrange=(xmin, xmax),
        yrange=(ymin, ymax),
        step=((xmax - xmin) / (resolution - 1), (ymax - ymin) / (resolution - 1)),
        loc_od=constants.optic_disc_deg,
        meridian_blend=constants.meridian_blend_deg,
        # Both are needed to stop it reading and writing a pickle in the working folder.
        ignore_pickle=True,
        axon_pickle=os.devnull,
        verbose=False,
    )
    model.__dict__["bend"] = bend
    with warnings.catch_warnings(action="ignore"):
        try:
            model.build()
        except ValueError as error:
            raise RetinaError(
                f"The Axon Map has no axons in the field {np.round(field, 1).tolist()} degrees. "
                'Check x_um, y_um, eye and field_deg, or set model = "scoreboard".'
            ) from error
    return model


def blending_matrix(model: TracedAxonMap) -> np.ndarray:
    """Meridian blending mixes rows linearly, so blending an identity gives its matrix."""
    size = model.grid.shape[0]
    return model._postprocess_spatial(np.eye(size, dtype=np.float32).reshape(-1, 1)).reshape(
        size, -1
    )
