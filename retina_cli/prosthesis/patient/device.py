"""The units and the limits of a patient's stimulator. `limits.py` applies them."""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from retina_cli.core.settings import LARGEST, Positive, Settings
from retina_cli.prosthesis.patient.implant import NAME_HEADINGS, is_sheet

Amplitude = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Threshold = Annotated[float, Field(ge=1e-3, le=1e5)]
Hertz = Annotated[float, Field(ge=0.1, le=1e4)]
Milliseconds = Annotated[float, Field(ge=0.01, le=100)]
# Forgives the rounding in 0.3 / 0.1 and the like.
WHOLE = 1 + 1e-12
# The default `amplitude` reaches this many times the highest threshold.
USUAL_HIGHEST = 3.0
# The Argus II's usual pulses, and the usual long-term limit for platinum in mC/cm².
USUAL_PULSES = {"frequency_hz": 20.0, "phase_ms": 0.45, "max_charge_density": 0.35}


class DeviceLimits(Settings):
    thresholds_ua: Threshold | tuple[tuple[str, Threshold], ...] | None
    """Of every electrode, or of each by its name. With it, currents are in microamps."""
    amplitude: tuple[Amplitude, Amplitude]
    """The lowest and the highest of one electrode."""
    max_total: Positive | None
    """The largest sum of magnitudes."""
    max_active: int | None = Field(ge=1)
    """The most electrodes on at once."""
    levels: int | None = Field(ge=2, le=65_536)
    """How many amplitudes the device can give, zero among them."""
    frequency_hz: tuple[Hertz, Hertz] | None
    phase_ms: tuple[Milliseconds, Milliseconds] | None
    max_charge_density: Positive | None
    """In mC/cm² for one phase."""
    white: Annotated[float, Field(ge=1e-6, le=1e6)] | None
    """The percept's brightness that a white pixel stands for."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_its_units(cls, keys: dict[str, Any]) -> dict[str, Any]:
        keys, thresholds = dict(keys), keys["thresholds_ua"]
        if is_sheet(thresholds):
            keys["thresholds_ua"] = read_thresholds(Path(thresholds))
        if isinstance(thresholds, Mapping):
            keys["thresholds_ua"] = list(thresholds.items())
        for key, usual in USUAL_PULSES.items():
            if thresholds is None and keys[key] is not None:
                raise ValueError(f"{key} needs currents in microamps. Give thresholds_ua too.")
            if thresholds is not None and keys[key] is None:
                keys[key] = usual
        if keys["amplitude"] is None:
            keys["amplitude"] = (0, USUAL_HIGHEST * _highest(keys["thresholds_ua"]))
        return keys

    @field_validator("thresholds_ua", mode="wrap")
    @classmethod
    def _one_or_each(cls, value: Any, validate: Any) -> Any:
        try:
            thresholds = validate(value)
        except ValueError:
            raise ValueError(
                "Give one positive number of microamps, or a CSV file with name and threshold_ua."
            ) from None
        if isinstance(thresholds, tuple):
            for name, uses in Counter(name.lower() for name, _ in thresholds).items():
                if uses > 1:
                    raise ValueError(f"Electrode {name!r} has two thresholds. Keep one.")
        return thresholds

    @field_validator("frequency_hz", "phase_ms", mode="before")
    @classmethod
    def _a_value_is_a_range(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, Real | str) else value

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

    @model_validator(mode="after")
    def _pulses_fit(self) -> Self:
        for key, (low, high) in self.timing.items():
            if low > high:
                raise ValueError(f"{key} is one value, or [lowest, highest].")
        if self.frequency_hz and self.phase_ms:
            frequency, phase = self.frequency_hz[1], self.phase_ms[1]
            if 2 * phase >= 1000 / frequency:
                raise ValueError(
                    f"Two phases of {phase:g} ms do not fit between pulses at {frequency:g} Hz. "
                    "Lower phase_ms or frequency_hz."
                )
        return self

    @property
    def in_microamps(self) -> bool:
        return self.thresholds_ua is not None

    @property
    def timing(self) -> dict[str, tuple[float, float]]:
        """The ranges of frequency and phase duration, if currents are in microamps."""
        ranges = {"frequency_hz": self.frequency_hz, "phase_ms": self.phase_ms}
        return {key: ends for key, ends in ranges.items() if ends}

    @property
    def shortest_phase_ms(self) -> float:
        """1 in the model's own units, where no limit depends on it."""
        return self.phase_ms[0] if self.phase_ms else 1.0

    @property
    def ranges(self) -> list[str]:
        """The keys of `timing` that leave an encoder a choice."""
        return [key for key, (low, high) in self.timing.items() if low < high]

    @property
    def step(self) -> float | None:
        """The amplitude between neighbouring levels."""
        return (self.amplitude[1] - self.amplitude[0]) / (self.levels - 1) if self.levels else None

    def whole_steps(self, amount: float) -> int:
        return math.floor(amount / (self.step or math.inf) * WHOLE)


def _highest(thresholds: Any) -> float:
    """1 for no thresholds, and for malformed ones, which are refused afterwards."""
    try:
        return float(
            thresholds if isinstance(thresholds, Real | str) else max(dict(thresholds).values())
        )
    except TypeError, ValueError:
        return 1.0


def read_thresholds(path: Path) -> list[tuple[str, float]]:
    """A row with no threshold is left out, as that of a dead electrode may be."""
    from retina_cli.core.reading.spreadsheets import read_sheet

    headings = ("threshold_ua", "thresholds_ua", "threshold")
    sheet = read_sheet(path, {"name": NAME_HEADINGS, "threshold_ua": headings})
    rows = zip(sheet.texts("name"), sheet.numbers("threshold_ua", gaps=True).tolist(), strict=True)
    measured = [(name, threshold) for name, threshold in rows if not math.isnan(threshold)]
    for name, threshold in measured:
        if threshold <= 0:
            raise ValueError(
                f"{path} gives {name} a threshold of {threshold:g}. If it gives no phosphene, "
                "leave its threshold empty and list it under dead."
            )
    return measured
