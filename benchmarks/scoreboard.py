"""The scoreboard beside batched pulse2percept, in percepts a second."""

import warnings

import numpy as np
from measure import race, report
from prosthesis import batched
from pulse2percept import implants
from pulse2percept.models.retina import ScoreboardSpatial

from retina_cli import Patient, Simulator
from retina_cli.core.training.devices import reuse_freed_memory

# Electrodes along a side, pitch and rho in microns, resolution, and the peer's batch.
CASES = [(9, 500, 400, 28, 256), (40, 70, 20, 64, 256), (100, 50, 50, 128, 32)]


def compare(side: int, pitch: int, rho: int, resolution: int, peer_batch: int) -> None:
    patient = Patient(model="scoreboard", rows=side, cols=side, pitch_um=pitch, rho_um=rho)
    simulator = Simulator(patient, resolution)
    xmin, xmax, ymin, ymax = simulator.layout.field
    model = ScoreboardSpatial(
        implants.retina.RetinalImplant(implants.ElectrodeGrid((side, side), pitch)),
        rho=rho,
        xrange=(xmin, xmax),
        yrange=(ymin, ymax),
        step=((xmax - xmin) / (resolution - 1), (ymax - ymin) / (resolution - 1)),
        verbose=False,
    ).build()
    stimuli = np.random.default_rng(0).random((256, side**2), np.float32)
    few, case = stimuli[:peer_batch], f"scoreboard {side}x{side} at {resolution}"
    expected = batched(model, few)
    error = np.abs(simulator(few) - expected).max() / expected.max()
    report({"case": f"{case}, largest error", "peer": "pulse2percept", "ours": float(error)})
    race(
        case,
        (lambda: simulator(stimuli), len(stimuli)),
        pulse2percept=(lambda: batched(model, few), len(few)),
    )
    race(
        f"{case}, one percept",
        (lambda: simulator(few[:1]), 1),
        pulse2percept=(lambda: batched(model, few[:1]), 1),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    reuse_freed_memory()
    for sizes in CASES:
        compare(*sizes)
