"""The Axon Map's keys in a patient file."""

from typing import Self

from pydantic import Field, model_validator

from retina_cli.prosthesis.phosphenes.base import PhospheneConstants
from retina_cli.prosthesis.phosphenes.layout import Degrees


class AxonMapConstants(PhospheneConstants):
    """The defaults of rho and lambda are those of Wu et al. (2024)."""

    lambda_um: float = Field(1550.0, ge=10, le=1e6)
    """The standard deviation of an axon's sensitivity, along it from its cell body."""
    optic_disc_deg: tuple[Degrees, Degrees] = (15.5, 1.5)
    meridian_blend_deg: float = Field(0.0, ge=0, le=90)
    """The width over which the percept is blurred across the horizontal meridian."""

    @model_validator(mode="after")
    def _disc_is_off_the_midline(self) -> Self:
        if self.optic_disc_deg[0] == 0:
            raise ValueError("optic_disc_deg cannot have x = 0. It is usually near [15.5, 1.5].")
        return self
