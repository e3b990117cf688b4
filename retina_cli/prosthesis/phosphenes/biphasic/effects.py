"""How a pulse train sets its phosphene's brightness, size and streak (Granley and Beyeler 2021)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from retina_cli.prosthesis.phosphenes.axon_map.constants import AxonMapConstants

# Microns. Neither a phosphene's width nor its length goes below this.
SMALLEST_SPREAD = 10.0
# Milliseconds. The streak's slope is infinite at a phase of zero.
SHORTEST_PHASE = 1e-30
# The coefficients that a patient's ratings can set.
RATED = ("brightness_by_drive", "brightness_by_frequency", "size_by_drive", "size_offset")


class BiphasicConstants(AxonMapConstants):
    """The defaults are the paper's. Drive is about the amplitude in thresholds, at 0.45 ms."""

    brightness_by_drive: float = Field(0.1492147, ge=1e-6, le=1e3)
    brightness_by_frequency: float = Field(0.0163851, ge=0, le=1e3)
    size_by_drive: float = Field(1.0812, ge=0, le=100)
    size_offset: float = Field(-0.35338, ge=-100, le=100)

    @property
    def effects(self) -> "Effects":
        return Effects(self.rho_um, self.lambda_um, *(getattr(self, key) for key in RATED))


@dataclass(frozen=True)
class Effects:
    """A patient's constants, with rho and lambda in microns, and the paper's other coefficients."""

    rho: float
    lam: float
    brightness_by_drive: float
    brightness_by_frequency: float
    size_by_drive: float
    size_offset: float
    drive_by_phase: float = 2.095
    drive_offset: float = 0.054326
    streak_offset: float = 1.56
    streak_by_phase: float = -0.54
    streak_power: float = 0.21

    def __call__(self, stimuli: Any) -> tuple[Any, Any, Any]:
        """Stimuli (..., 3), in numpy or torch, to brightness, size and streak, each (...).

        Size multiplies rho squared, and streak lambda squared. At an amplitude of zero,
        brightness is amplitude times that at threshold: nothing, but with a useful slope.
        """
        amplitude, frequency, phase = stimuli[..., 0], stimuli[..., 1], stimuli[..., 2]
        off = amplitude == 0
        drive = (amplitude + off) * self._gain(phase)
        brightness = self._brightness(drive, frequency) * (amplitude * off + ~off) * (frequency > 0)
        size = self.size_by_drive * drive + self.size_offset
        streak = self.streak_offset + self._shortening(phase)
        return brightness, size.clip(self._least_size), streak.clip(self._least_streak)

    def pull_back(
        self, stimuli: np.ndarray, size: np.ndarray, streak: np.ndarray, upstream: np.ndarray
    ) -> np.ndarray:
        """Gradients by brightness, size and streak, (3, ...), to that by the stimuli, (..., 3)."""
        amplitude, frequency, phase = stimuli[..., 0], stimuli[..., 1], stimuli[..., 2]
        by_brightness, by_size, by_streak = upstream * (frequency > 0)
        gain, on = self._gain(phase), amplitude > 0
        by_size *= size > self._least_size
        by_streak *= (streak > self._least_streak) & (phase > SHORTEST_PHASE)
        by_drive = self.brightness_by_drive * by_brightness + self.size_by_drive * by_size
        out = np.empty_like(stimuli)
        out[..., 0] = np.where(
            on, by_drive * gain, by_brightness * self._brightness(gain, frequency)
        )
        out[..., 1] = self.brightness_by_frequency * by_brightness * on
        streak_slope = self.streak_power * (streak - self.streak_offset)
        out[..., 2] = self.drive_by_phase * by_drive * amplitude
        out[..., 2] += by_streak * streak_slope / np.maximum(phase, SHORTEST_PHASE)
        return out

    def drive(self, stimuli: np.ndarray) -> np.ndarray:
        return stimuli[..., 0] * self._gain(stimuli[..., 2])

    def _gain(self, phase: Any) -> Any:
        return self.drive_by_phase * phase + self.drive_offset

    def _brightness(self, drive: Any, frequency: Any) -> Any:
        return self.brightness_by_drive * drive + self.brightness_by_frequency * frequency

    def _shortening(self, phase: Any) -> Any:
        return self.streak_by_phase * phase.clip(SHORTEST_PHASE) ** self.streak_power

    @property
    def _least_size(self) -> float:
        return (SMALLEST_SPREAD / self.rho) ** 2

    @property
    def _least_streak(self) -> float:
        return (SMALLEST_SPREAD / self.lam) ** 2
