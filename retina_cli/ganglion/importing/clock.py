"""Turning a file's times into seconds."""

from dataclasses import dataclass

import numpy as np

from retina_cli.core.errors import UsageError, unknown

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
TIME_UNITS = (*SECONDS_IN, "samples")


@dataclass
class Clock:
    """How to turn a file's times into seconds. `option` is the flag that gives `unit`."""

    option: str
    unit: str | None
    sample_rate: float | None
    usual: str | None = None
    """The unit to take if neither the user nor the file gives one."""

    def seconds(self, times: np.ndarray, source: object, stated: str | None = None) -> np.ndarray:
        """`stated` is the unit that the file itself declares."""
        if not (unit := self.unit or stated or self.usual):
            raise UsageError(
                f"{source} does not say its time unit. Pass {self.option} s, ms, us or samples."
            )
        if unit not in TIME_UNITS:
            raise UsageError(unknown("time unit", unit, TIME_UNITS))
        if stated not in (None, unit):
            raise UsageError(f"{source} is in {stated}, not {unit}. Leave {self.option} out.")
        if unit != "samples":
            return np.multiply(times, SECONDS_IN[unit], dtype=np.float64)
        if not self.sample_rate or self.sample_rate <= 0:
            raise UsageError(f"{source} counts samples. Pass --sample-rate HZ.")
        return times.astype(np.float64) / self.sample_rate
