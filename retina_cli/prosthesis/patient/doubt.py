"""What is not known exactly about a patient, and what may go wrong in their device."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from pydantic import Field

from retina_cli.core.errors import RetinaError
from retina_cli.core.settings import Settings

Interval = tuple[float, float]

SUFFIX = "_interval"
# An interval's ends are this many standard deviations from the stated value.
END_OF_INTERVAL = NormalDist().inv_cdf(0.95)
# By default rho and lambda lie within these factors of their values.
USUAL_FACTORS = {"rho_um": 1.25, "lambda_um": 1.5}
# By default the array lies within this many rho of its place, and this many degrees of its angle.
USUAL_SHIFT, USUAL_TURN = 0.5, 5.0


class Doubt(Settings):
    """An interval holds the truth nine times in ten."""

    amplitude_noise: float = Field(0.1, ge=0, le=1)
    """The standard deviation of each electrode's current, as a share of it."""
    failure_rate: float = Field(0.1, ge=0, le=0.9)
    """The chance that an electrode gives nothing."""
    rho_um_interval: Interval | None = None
    lambda_um_interval: Interval | None = None
    x_um_interval: Interval | None = None
    y_um_interval: Interval | None = None
    rotation_deg_interval: Interval | None = None
    optic_disc_deg_interval: tuple[Interval, Interval] | None = None
    """For x and for y. Without it, the disc is taken as known."""

    def intervals(self, values: Mapping[str, object]) -> dict[str, Any]:
        """For each key in doubt that the patient has. `values` are the patient's keys."""
        stated = {key: value for key, value in values.items() if isinstance(value, float)}
        shift = USUAL_SHIFT * stated["rho_um"]
        margins = {"x_um": shift, "y_um": shift, "rotation_deg": USUAL_TURN}
        found = {key: (stated[key] - by, stated[key] + by) for key, by in margins.items()}
        for key, factor in USUAL_FACTORS.items():
            if key in stated:
                found[key] = (stated[key] / factor, stated[key] * factor)
        for name, interval in self:
            if not name.endswith(SUFFIX) or interval is None:
                continue
            if (key := name.removesuffix(SUFFIX)) not in values:
                raise RetinaError(f"The {values['model']} model has no {key}. Leave {name} out.")
            low, high = np.transpose(interval)
            value = np.array(values[key])
            if np.any((value < low) | (value > high)) or (key in USUAL_FACTORS and low <= 0):
                shown = f"{value:g}" if key in found else f"{values[key]}, for x and for y"
                raise RetinaError(
                    f"{name} is [lowest, highest], possible values that include {key} = {shown}."
                )
            found[key] = interval
        return found
