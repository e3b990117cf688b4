"""How a pulse train sets its phosphene's brightness, size and streak (Granley and Beyeler 2021)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# Microns. Neither a phosphene's width nor its length goes below this.
SMALLEST_SPREAD = 10.0
# Milliseconds. The streak's slope is infinite at a phase of zero.
SHORTEST_PHASE = 1e-30


@dataclass(frozen=True)
class Effects:
    """The paper's coefficients, for a patient's rho and lambda in microns."""

    rho: float
    lam: float
    drive_by_phase: float = 2.095
    drive_offset: float = 0.054326
    brightness_by_drive: float = 0.1492147
    brightness_by_frequency: float = 0.0163851
    size_by_drive: float = 1.0812
    size_offset: float = -0.35338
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
