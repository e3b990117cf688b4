"""The device's limits as they fall on each electrode, given its threshold and its area."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError, listing, unknown
from retina_cli.prosthesis.patient.device import WHOLE, DeviceLimits
from retina_cli.prosthesis.patient.placement import PlacedImplant

# 1 mC/cm² on a square micron, in microamps times milliseconds.
CHARGE_PER_UM2 = 0.01
# Keeps amplitude times phase under the limit, however float32 rounds them.
BELOW_CHARGE = 1 - 1e-6


class ElectrodeLimits(NamedTuple):
    """Each array is float32 (electrodes,), in the patient's unit of current."""

    floor: np.ndarray
    """The least magnitude that an electrode gets if it is on, or 0."""
    charge: np.ndarray
    """The most amplitude times phase duration, or infinity."""
    usable: np.ndarray
    """Whether it is alive, and the limits let it reach its floor."""


def thresholds_of(limits: DeviceLimits, implant: PlacedImplant) -> np.ndarray:
    """(electrodes,). Without `thresholds_ua`, amplitudes are the model's own, and these are 1."""
    if not isinstance(listed := limits.thresholds_ua, tuple):
        return np.full(len(implant), listed or 1.0)
    names, given = implant.names.tolist(), {name.lower(): value for name, value in listed}
    known = {name.lower() for name in names}
    for name, _ in listed:
        if name.lower() not in known:
            raise RetinaError("thresholds_ua: " + unknown("electrode", name, names))
    if missing := [name for name in implant.names[implant.alive] if name.lower() not in given]:
        raise RetinaError(
            f"thresholds_ua has no threshold for {listing(missing, 6)}. Add each, or list it "
            "under dead."
        )
    return np.array([given.get(name.lower(), 1.0) for name in names])


def levels_of(limits: DeviceLimits) -> np.ndarray:
    """The amplitudes that a device with `levels` can give, from the lowest."""
    (low, high), step = limits.amplitude, limits.step or 0
    grid = np.arange(-limits.whole_steps(-low), limits.whole_steps(high) + 1) * step
    return towards_zero(grid.clip(low, high))


def electrode_limits(limits: DeviceLimits, implant: PlacedImplant) -> ElectrodeLimits:
    """In microamps, an electrode gets nothing or at least its threshold. The patient would see
    nothing of a weaker current, whatever the phosphene model makes of it."""
    thresholds, charge = thresholds_of(limits, implant), np.full(len(implant), np.inf)
    highest = np.full(len(implant), max(map(abs, limits.amplitude)))
    reaches: dict[str, np.ndarray | float] = {
        "amplitude": highest,
        "max_total": limits.max_total or np.inf,
    }
    if limits.max_charge_density and limits.phase_ms:
        if np.isnan(implant.areas).any():
            raise RetinaError(
                "The limit on charge density needs the electrodes' size. Give diameter_um, as a "
                "key or as a column of the electrode file."
            )
        charge = BELOW_CHARGE * CHARGE_PER_UM2 * limits.max_charge_density * implant.areas
        reaches["max_charge_density"] = BELOW_CHARGE * charge / limits.phase_ms[0]
    floor = away_from_zero(thresholds)
    if limits.step:
        levels = np.append(np.unique(np.abs(levels_of(limits))), np.float32(np.inf))
        floor = levels[np.searchsorted(levels, floor)]
    usable = implant.alive.copy()
    for key, reach in reaches.items() if limits.in_microamps else ():
        usable &= floor <= reach * WHOLE
        if not usable.any():
            raise RetinaError(
                f"{key} keeps every electrode below its threshold"
                f"{', or the next of the levels' if limits.step else ''}. The lowest threshold is "
                f"{thresholds[implant.alive].min():g} µA. With thresholds_ua, currents are in µA."
            )
    floor = np.where(usable & limits.in_microamps, floor, np.float32(0))
    return ElectrodeLimits(floor, towards_zero(charge), usable)


def towards_zero(values: np.ndarray) -> np.ndarray:
    """The float32 values nearest to `values` that are no larger in magnitude."""
    nearest = values.astype(np.float32)
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, np.float32(0)), nearest)


def away_from_zero(values: np.ndarray) -> np.ndarray:
    """The float32 values nearest to positive `values` that are no smaller."""
    nearest = values.astype(np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)


def amplitude_range(ends: Sequence[float], floor: Any, charge: Any, phases: Any) -> tuple[Any, Any]:
    """Each electrode's lowest and highest amplitude at these phase durations, within the `ends` of
    the device's range. An end that falls short of the floor is 0. In numpy or torch."""
    reach = charge / phases
    low, high = (reach.clip(max=abs(end)).clip(min=floor) * (floor <= abs(end)) for end in ends)
    return 0 - low, high
