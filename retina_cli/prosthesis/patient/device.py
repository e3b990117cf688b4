"""The limits of a patient's stimulator. `limits.py` applies them."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from retina_cli.core.settings import LARGEST, Positive, Settings

Amplitude = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
# Forgives the rounding in 0.3 / 0.1 and the like.
WHOLE = 1 + 1e-12


class DeviceLimits(Settings):
    amplitude: tuple[Amplitude, Amplitude]
    """The lowest and the highest of one electrode."""
    max_total: Positive | None
    """The largest sum of magnitudes."""
    max_active: int | None = Field(ge=1)
    """The most electrodes on at once."""
    levels: int | None = Field(ge=2, le=65_536)
    """How many amplitudes the device can give, zero among them."""

    @model_validator(mode="after")
    def _allows_a_current(self) -> Self:
        low, high = self.amplitude
        if not low <= 0 <= high or low == high:
            raise ValueError("amplitude is [lowest, highest], and must include 0, which is off.")
        if self.step and self.step > max(-low, high) * WHOLE:
            raise ValueError(f"levels = {self.levels} leaves only 0 within amplitude. Raise it.")
        if self.step and self.max_total and self.step > self.max_total * WHOLE:
            raise ValueError(
                f"max_total = {self.max_total:g} is below one of the levels' steps of "
                f"{self.step:g}, so no electrode could be on."
            )
        return self

    @property
    def step(self) -> float | None:
        """The amplitude between neighbouring levels."""
        return (self.amplitude[1] - self.amplitude[0]) / (self.levels - 1) if self.levels else None

    def whole_steps(self, amount: float) -> int:
        return math.floor(amount / (self.step or math.inf) * WHOLE)
