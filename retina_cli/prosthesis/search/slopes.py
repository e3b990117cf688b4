"""The error's gradient and curvature by each electrode's light, measured through the simulator."""

from typing import NamedTuple

import numpy as np

from retina_cli.prosthesis.patient.plausible import PlausiblePatients
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.search.light import Light


class Slopes(NamedTuple):
    errors: np.ndarray
    """(N,): the summed squared error in the field."""
    gradients: np.ndarray
    """(free quantities, N, electrodes), for a change of light that is made by each quantity."""
    areas: np.ndarray | None
    """(N, electrodes): how many pixels a unit of light covers, to which curvature is tied."""


class SlopeMeter:
    """Unless it is `exact`, each turn takes the next plausible patient, and counts stray light.

    Faults need no draws. On average they dim every phosphene by `survival`, and their scatter adds
    `ridge` times each phosphene's own square to the error.
    """

    def __init__(self, simulator: Simulator, light: Light, free: list[int], exact: bool) -> None:
        self.light, self.free, doubt = light, free, simulator.patient.doubt
        self.plausible = None if exact else PlausiblePatients(simulator)
        self.models = self.plausible.models if self.plausible else [simulator.model]
        self.survival = 1.0 if exact else 1 - doubt.failure_rate
        self.ridge = 0.0 if exact else (1 + doubt.amplitude_noise**2) / self.survival - 1

    def errors(self, stimuli: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """(N,): the summed squared error, as a mean over every plausible patient."""
        rows = self.light.in_model_units(stimuli)
        each = [np.square(model.percepts(rows) - wanted).sum(axis=1) for model in self.models]
        if not self.plausible:
            return each[0]
        stray = np.square(self.plausible.surround.percepts(rows)) @ self.plausible.outside
        return np.mean(each, axis=0) + stray

    def __call__(self, stimuli: np.ndarray, wanted: np.ndarray, turn: int, areas: bool) -> Slopes:
        """`wanted` (N, pixels) is the percept to aim for, with no electrode failed."""
        rows = self.light.in_model_units(stimuli)
        percepts, pull_back = self.models[turn % len(self.models)].linearised(rows)
        residuals = percepts - wanted
        gradients = pull_back(residuals)
        covered = pull_back(np.ones_like(residuals)) if areas else None
        if self.plausible:
            stray, pull_back = self.plausible.surround.linearised(rows)
            gradients += pull_back(stray * self.plausible.outside)
            if covered is not None:
                covered += pull_back(np.ones_like(stray) * self.plausible.outside)
        scales = np.array([self.light.gradient_scale(stimuli, quantity) for quantity in self.free])
        gradients = gradients.reshape(stimuli.shape).transpose(2, 0, 1)[self.free] / scales
        if len(self.free) > 1:
            # An electrode that is off has no gradient by its timing, yet it may be on before long.
            gradients[1:] = np.where(stimuli[..., 0] != 0, gradients[1:], gradients[0])
        if covered is not None:
            covered = covered.reshape(stimuli.shape)[..., 0] / scales[0]
        return Slopes(np.vecdot(residuals, residuals), gradients, covered)
