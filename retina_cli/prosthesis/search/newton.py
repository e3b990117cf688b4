"""Each picture's best stimulus, by Newton steps that keep to the device's limits.

A round takes the error's exact gradient from the simulator. The curvature is guessed from how
phosphenes overlap, and `descend` finds the best deliverable stimulus under that quadratic model.
"""

from typing import NamedTuple

import numpy as np

from retina_cli.prosthesis.patient.electrode_limits import amplitude_range
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.search import descent
from retina_cli.prosthesis.search.light import Light
from retina_cli.prosthesis.search.overlaps import overlaps_of
from retina_cli.prosthesis.search.slopes import SlopeMeter

# Curvature as a share of a phosphene's area, in the first and the last round. A lone Gaussian has
# 0.5. Less makes bold steps, which leave poor local minima. Signed currents, with which those
# diverge, and video take safe steps throughout.
BOLD, CAREFUL, SAFE = 0.2, 0.5, 0.7
# In shares of the rounds: `max_active` tightens between the first two, and `levels` holds after.
RELAXED, THINNED, ROUNDED = 0.1, 0.5, 0.75
# The weight of a round's slopes in their running mean. Under doubt it falls from SETTLING on.
NEWEST, SETTLING = 0.5, 0.3
ROUNDS_PER_CURVATURE = 4
# Sweeps of the descent in a round. Currents that may cancel settle more slowly.
SWEEPS, SIGNED_SWEEPS = 2, 8
# No electrode is taken to cover less than this share of the largest area.
SMALLEST_AREA = 0.05
# On video, what it costs to change an electrode at all, and to switch it on or off, as shares of
# what a usual electrode gains by being on.
CHANGE_COST, TOGGLE_COST = 0.002, 0.2
# A frame's changes must together lower the error by this share.
WORTH_A_CHANGE = 0.002


class Stage(NamedTuple):
    """How one round differs from the others."""

    curvature: float
    active: int
    rounded: bool
    newest: float


class NewtonSearch:
    """Finds stimuli for one patient, on the processor.

    Arguments:
        simulator: The stated patient.
        exact: Take that patient at their word, with no faults, doubt or cost for stray light.
    """

    def __init__(self, simulator: Simulator, exact: bool) -> None:
        self.patient, self.exact = simulator.patient, exact
        self.limits, self.electrodes = self.patient.limits, len(self.patient.layout)
        timing = self.limits.timing if self.patient.pulsed else {}
        self.ranges = np.array([self.limits.amplitude, *timing.values()], np.float32)
        self.free = [at for at, (low, high) in enumerate(self.ranges) if low < high]
        self.off = np.append(np.float32(0), self.ranges[1:, 0])
        self.signed = self.limits.amplitude[0] < 0
        self.light = Light(simulator)
        self.measure = SlopeMeter(simulator, self.light, self.free, exact)
        self.overlaps = overlaps_of(self.patient.layout.microns, self.patient.constants.rho_um)

    def __call__(
        self, targets: np.ndarray, rounds: int, start: np.ndarray | None = None, hold: bool = False
    ) -> np.ndarray:
        """Targets (N, H, W) to stimuli that meet the limits, but for rounding.

        Arguments:
            start: Deliverable stimuli to start from, in place of none.
            hold: They are the last frame's, so change them only where that is worth it.
        """
        count, shape = len(targets), (len(targets), self.electrodes, len(self.off))
        wanted = targets.reshape(count, -1) * np.float32(self.patient.white / self.measure.survival)
        stimuli = np.broadcast_to(self.off if start is None else start.reshape(shape), shape).copy()
        model = _QuadraticModel(self, stimuli.copy(), hold)
        best, lowest = stimuli.copy(), np.full(count, np.inf)
        # The best stimulus so far can be told only where every round measures the same error.
        keeps_best, deliverable = self.exact and not hold, True
        for turn in range(rounds + keeps_best):
            slopes = self.measure(stimuli, wanted, turn, turn % ROUNDS_PER_CURVATURE == 0)
            if keeps_best and deliverable:
                better = slopes.errors < lowest
                best[better], lowest[better] = stimuli[better], slopes.errors[better]
            if turn < rounds:
                stage = self._stage(turn, rounds, hold)
                model.learn(stimuli, slopes.gradients, slopes.areas, stage.newest)
                model.descend(stimuli, stage)
                deliverable = stage.rounded
        found = best if keeps_best else stimuli
        if hold and (found != model.start).any():
            # The quadratic model can overshoot, back and forth. The simulator has the last word.
            new, old = model.errors(np.array([found, model.start]), wanted)
            futile = new > (1 - WORTH_A_CHANGE) * old
            found[futile] = model.start[futile]
        found[~wanted.any(axis=1)] = self.off
        return found.reshape(count, *self.patient.stimulus_shape)

    def _stage(self, turn: int, rounds: int, hold: bool) -> Stage:
        done = 1.0 if hold else (turn + 1) / rounds
        curvature = SAFE if self.signed or hold else BOLD * (CAREFUL / BOLD) ** done
        thinned = min(max((done - RELAXED) / (THINNED - RELAXED), 0), 1)
        share = min((self.limits.max_active or self.electrodes) / self.electrodes, 1)
        settled = 1 if self.exact else max(1, turn + 1 - (0 if hold else SETTLING * rounds))
        newest = max(1 / (turn + 1), min(NEWEST, 1 / settled))
        return Stage(curvature, round(self.electrodes * share**thinned), done > ROUNDED, newest)


class _QuadraticModel:
    """The model of one batch's errors, which is a running mean over its rounds."""

    def __init__(self, search: NewtonSearch, start: np.ndarray, hold: bool) -> None:
        self.search, self.start, self.hold = search, start, hold
        count, free = len(start), len(search.free)
        self.gradients = np.zeros((free, count, search.electrodes), np.float32)
        self.anchor, self.areas = np.zeros((2, count, search.electrodes), np.float32)
        self.states = np.zeros((count, descent.ROWS, search.electrodes), np.float32)
        self.tallies = np.zeros((free, count, descent.TALLIES))
        self.tallies[..., descent.PRICE] = descent.UNKNOWN
        self._set_bounds(start, 0)  # They change only where the phase duration can.

    def learn(
        self, stimuli: np.ndarray, gradients: np.ndarray, areas: np.ndarray | None, newest: float
    ) -> None:
        self.gradients += newest * (gradients - self.gradients)
        self.anchor += newest * (self.search.light(stimuli) - self.anchor)
        if areas is not None:
            areas = np.maximum(areas, SMALLEST_AREA * areas.max(axis=1, keepdims=True) + 1e-12)
            self.areas += max(newest, NEWEST) * (areas - self.areas)

    def errors(self, rivals: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """What the search lowers, with the scatter that faults add, for several batches at once."""
        measure, stimuli = self.search.measure, np.concatenate(rivals)
        light = self.search.light(stimuli).reshape(len(rivals), *self.areas.shape)
        squares = (CAREFUL * self.areas * np.square(light)).sum(axis=2)
        errors = measure.errors(stimuli, np.tile(wanted, (len(rivals), 1)))
        return errors.reshape(squares.shape) + measure.ridge * squares

    def descend(self, stimuli: np.ndarray, stage: Stage) -> None:
        """Improve `stimuli` in place, one quantity after the other."""
        search, states, scale = self.search, self.states, np.sqrt(stage.curvature * self.areas)
        if self.hold:
            lights = np.square(scale * search.light(self.start))
            gain = 0.5 * lights.sum(axis=1) / np.maximum(np.count_nonzero(lights, axis=1), 1)
            self.tallies[..., descent.CHANGE] = CHANGE_COST * gain
            self.tallies[..., descent.TOGGLE] = TOGGLE_COST * gain
        states[:, descent.ANCHOR] = self.anchor * scale
        for number, quantity in enumerate(search.free):
            line = search.light.line(stimuli, quantity)
            movable = stimuli[..., 0] != 0 if quantity else search.patient.electrode_limits.usable
            weight = scale * movable
            states[:, descent.SLOPE] = weight * line.slope
            states[:, descent.OFFSET] = weight * line.offset
            states[:, descent.VALUE] = stimuli[..., quantity]
            states[:, descent.LAST] = self.start[..., quantity]
            states[:, descent.GRADIENT] = self.gradients[number] / scale
            if search.patient.pulsed:
                self._set_bounds(stimuli, quantity)
            rules = self._rules(stage, quantity)
            descent.descend(search.overlaps, rules, states, self.tallies[number])
            stimuli[..., quantity] = states[:, descent.VALUE]
        if search.patient.pulsed:
            stimuli[stimuli[..., 0] == 0] = search.off

    def _set_bounds(self, stimuli: np.ndarray, quantity: int) -> None:
        """For an electrode that is on. The charge limit ties its amplitude to its phase."""
        patient, (low, high) = self.search.patient, self.search.ranges[quantity]
        each = patient.electrode_limits
        self.states[:, descent.FLOOR] = 0 if quantity else each.floor
        if quantity == 0:
            phases = stimuli[..., 2] if patient.pulsed else patient.limits.shortest_phase_ms
            low, high = amplitude_range((low, high), each.floor, each.charge, phases)
        elif quantity == 2:
            high = (each.charge / np.maximum(stimuli[..., 0], 1e-9)).clip(low, high)
        self.states[:, descent.LOW], self.states[:, descent.HIGH] = low, high

    def _rules(self, stage: Stage, quantity: int) -> descent.Rules:
        search, limits, ridge = self.search, self.search.limits, self.search.measure.ridge
        if quantity:
            return descent.Rules(0.0, np.inf, search.electrodes, False, True, ridge, SWEEPS)
        step, total = float(limits.step or 0), float(limits.max_total or np.inf)
        sweeps = SIGNED_SWEEPS if search.signed else SWEEPS
        return descent.Rules(step, total, stage.active, True, stage.rounded, ridge, sweeps)
