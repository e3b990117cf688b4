"""How much light an electrode gives: its phosphene's peak times its area."""

from typing import NamedTuple

import numpy as np

from retina_cli.prosthesis.patient.simulator import Simulator

# The step of a finite difference, as a share of the value.
NUDGE = 0.01


class Line(NamedTuple):
    """Light as `offset + slope * value`, for one quantity. Each is (N, electrodes)."""

    offset: np.ndarray
    slope: np.ndarray


class Light:
    """Stimuli are (N, electrodes, quantities) here, in the patient's units, under any model."""

    def __init__(self, simulator: Simulator) -> None:
        self.patient = patient = simulator.patient
        self.divisors = simulator.divisors.reshape(len(patient.layout), -1)
        self.proportional = simulator.model.scales_with_stimulus
        self._through_zero = Line(np.zeros((), np.float32), 1 / self.divisors[:, 0])

    def in_model_units(self, stimuli: np.ndarray) -> np.ndarray:
        return (stimuli / self.divisors).reshape(-1, *self.patient.stimulus_shape)

    def __call__(self, stimuli: np.ndarray) -> np.ndarray:
        patient = self.patient
        peak, size = patient.model_class.phosphenes(self.in_model_units(stimuli), patient.constants)
        return peak * size

    def line(self, stimuli: np.ndarray, quantity: int) -> Line:
        """The tangent at each stimulus, or at the least current if an electrode is off."""
        if self.proportional:
            return self._through_zero
        probe, floor = stimuli.copy(), self.patient.electrode_limits.floor
        probe[..., 0] = np.where(stimuli[..., 0] != 0, stimuli[..., 0], floor)
        light, value = self(probe), probe[..., quantity].copy()
        nudge = NUDGE * np.where(value != 0, np.abs(value), self.divisors[:, quantity])
        probe[..., quantity] += nudge
        slope = (self(probe) - light) / nudge
        return Line(light - slope * value, slope)

    def gradient_scale(self, stimuli: np.ndarray, quantity: int) -> np.ndarray:
        """What to divide the model's gradient by a quantity by, to get the gradient by light."""
        if self.proportional:
            return np.ones((1, 1), np.float32)
        slope = self.line(stimuli, quantity).slope * self.divisors[:, quantity]
        if self.patient.pulsed and quantity == 0:
            # For an electrode that is off, the model gives the slope of the line to threshold.
            at_threshold = stimuli.copy()
            at_threshold[..., 0] = self.divisors[:, 0]
            slope = np.where(stimuli[..., 0] != 0, slope, self(at_threshold))
        return np.maximum(slope, 1e-9)
