"""Stimuli in microamps as pulse2percept's pulse trains."""

import numpy as np
from pulse2percept.stimuli import BiphasicPulseTrain, Stimulus

from retina_cli.prosthesis.patient.description import Patient


def pulse_trains(stimulus: np.ndarray, patient: Patient) -> Stimulus:
    """One stimulus, as a second of pulses on each electrode that is on, with its threshold.

    A train is cathodic first, unless a device with signed currents is given a negative one.
    """
    names, thresholds = patient.layout.names.tolist(), patient.thresholds.tolist()
    if not patient.pulsed:
        timing = [low for low, _ in patient.limits.timing.values()]
        stimulus = np.column_stack([stimulus, np.tile(timing, (len(names), 1))])
    # pulse2percept has no empty stimulus, so darkness is one train of no current.
    on = np.flatnonzero(stimulus[:, 0]).tolist() or [int(patient.layout.alive.argmax())]
    trains = {}
    for electrode in on:
        amplitude, frequency, phase = stimulus[electrode].tolist()
        trains[names[electrode]] = BiphasicPulseTrain(
            frequency,
            abs(amplitude),
            phase,
            cathodic_first=amplitude >= 0,
            threshold_amp=thresholds[electrode],
        )
    return Stimulus(trains)
