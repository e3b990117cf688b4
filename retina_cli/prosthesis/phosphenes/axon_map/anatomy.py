"""The implant and the axons, as pulse2percept builds them. Importing this takes a second."""

import os
import warnings
from typing import Any

import numpy as np
from pulse2percept import implants
from pulse2percept.models.retina import AxonMapSpatial
from pulse2percept.topography.retina import Watson2014Map

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.prosthesis.patient.description import Patient


class AxonMap(AxonMapSpatial):
    """pulse2percept's model, keeping which bundle each pixel's axon follows, and from where."""

    def find_closest_axon(self, bundles: Any, *args: Any, **kwargs: Any) -> Any:
        found = super().find_closest_axon(bundles, *args, **kwargs)
        self.__dict__["routes"] = (bundles, *found[1:])  # The base class refuses new attributes.
        return found


def build_implant(patient: Patient) -> Any:
    if not isinstance(patient.implant, str):
        sources = {name: implants.PointSource(x, y, 0) for name, x, y in patient.implant}
        return implants.retina.RetinalImplant(implants.ElectrodeArray(sources), eye=patient.eye)
    if patient.implant == "grid":
        grid = implants.ElectrodeGrid((patient.rows, patient.cols), patient.pitch_um)
        return implants.retina.RetinalImplant(grid, eye=patient.eye)
    return getattr(implants.retina, patient.implant)(eye=patient.eye)


def place_electrodes(patient: Patient) -> dict[str, np.ndarray]:
    """Electrode names, their places on the retina and in the visual field, and that field."""
    implant = build_implant(patient)
    names = [str(name) for name in implant.electrode_names]
    local = np.array([complex(electrode.x, electrode.y) for electrode in implant.electrode_objects])
    placed = local * np.exp(1j * np.deg2rad(patient.rotation_deg))
    placed += complex(patient.x_um, patient.y_um)
    degrees = np.column_stack(Watson2014Map().ret_to_dva(placed.real, placed.imag))
    field = np.array(patient.field_deg or _covering_square(degrees, patient))
    if np.abs(field).max() > 90:
        raise RetinaError("The implant reaches past 90 degrees. Check pitch_um, x_um and y_um.")
    if not ((degrees >= field[::2] - 1e-6) & (degrees <= field[1::2] + 1e-6)).all(axis=1).any():
        x, y = degrees.mean(axis=0)
        raise RetinaError(
            f"The implant, at ({x:.1f}, {y:.1f}) degrees, lies outside field_deg "
            f"{field.tolist()}. Move one of them, or leave field_deg out."
        )
    lowered = [name.lower() for name in names]
    for name in patient.dead:
        if name.lower() not in lowered:
            raise RetinaError("dead: " + unknown("electrode", name, names))
    alive = ~np.isin(lowered, [name.lower() for name in patient.dead])
    if not alive.any():
        raise RetinaError("Every electrode is listed as dead.")
    return {
        "names": np.array(names),
        "microns": np.column_stack([placed.real, placed.imag]),
        "degrees": degrees,
        "field": field,
        "alive": alive,
    }


def _covering_square(degrees: np.ndarray, patient: Patient) -> list[float]:
    low, high = degrees.min(axis=0), degrees.max(axis=0)
    # A lone electrode covers nothing, so it gets room for its phosphene, at 280 microns a degree.
    half = (high - low).max() / 2 or 3 * patient.rho_um / 280
    x, y = (low + high) / 2
    return [x - half, x + half, y - half, y + half]


def build_model(patient: Patient, field: np.ndarray, resolution: int) -> AxonMap:
    xmin, xmax, ymin, ymax = field.tolist()
    model = AxonMap(
        build_implant(patient),
        rho=patient.rho_um,
        lam=patient.lambda_um,
        xrange=(xmin, xmax),
        yrange=(ymin, ymax),
        step=((xmax - xmin) / (resolution - 1), (ymax - ymin) / (resolution - 1)),
        implant_position=(patient.x_um, patient.y_um),
        implant_rotation=patient.rotation_deg,
        loc_od=patient.optic_disc_deg,
        meridian_blend=patient.meridian_blend_deg,
        # Both are needed to stop it reading and writing a pickle in the working folder.
        ignore_pickle=True,
        axon_pickle=os.devnull,
        verbose=False,
    )
    with warnings.catch_warnings(action="ignore"):
        try:
            model.build()
        except ValueError as error:
            raise RetinaError(f"No axons can be traced in field_deg {field.tolist()}.") from error
    return model


def blending_matrix(model: AxonMap) -> np.ndarray:
    """Meridian blending mixes rows linearly, so blending an identity gives its matrix."""
    size = model.grid.shape[0]
    return model._postprocess_spatial(np.eye(size, dtype=np.float32).reshape(-1, 1)).reshape(
        size, -1
    )
