"""The biphasic model beside pulse2percept and dense PyTorch, in percepts a second.

An Argus II, with half its electrodes on at one to three times threshold.
"""

import os
import warnings
from collections.abc import Callable

import numpy as np
from measure import race, report
from prosthesis import with_gradient
from pulse2percept.implants.retina import ArgusII
from pulse2percept.models.retina import BiphasicAxonMapSpatial
from pulse2percept.stimuli import BiphasicPulseTrain
from pulse2percept.units import xTh

from retina_cli import Patient
from retina_cli.core.simd import thread_count
from retina_cli.core.training.devices import reuse_freed_memory
from retina_cli.prosthesis.phosphenes.biphasic.model import Biphasic

RESOLUTION, BATCH = 49, 128
# The fastest batch for dense PyTorch.
DENSE_BATCH = 4


def draw(count: int, phases: tuple[float, float]) -> np.ndarray:
    random = np.random.default_rng(0)
    stimuli = random.uniform((1, 10, phases[0]), (3, 60, phases[1]), (count, 60, 3))
    stimuli[..., 0] *= random.permuted(np.tile(np.arange(60) % 2, (count, 1)), axis=1)
    return stimuli.astype(np.float32)


def peer_of(model: Biphasic) -> BiphasicAxonMapSpatial:
    xmin, xmax, ymin, ymax = model.layout.field
    with warnings.catch_warnings(action="ignore"):
        return BiphasicAxonMapSpatial(
            ArgusII(),
            rho=model.constants.rho_um,
            lam=model.constants.lambda_um,
            xrange=(xmin, xmax),
            yrange=(ymin, ymax),
            step=((xmax - xmin) / (RESOLUTION - 1), (ymax - ymin) / (RESOLUTION - 1)),
            meridian_blend=0,
            ignore_pickle=True,
            axon_pickle=os.devnull,
            n_threads=thread_count(BATCH),
        ).build()


def predictor(peer: BiphasicAxonMapSpatial, stimulus: np.ndarray) -> Callable[[], np.ndarray]:
    """It takes one stimulus a call. Making the pulse trains is not timed."""
    pulses = zip(peer.implant.electrode_names, stimulus.tolist(), strict=True)
    trains = {name: BiphasicPulseTrain(f, a * xTh, p) for name, (a, f, p) in pulses if a}
    return lambda: peer.predict_percept(trains).data.ravel()


def main() -> None:
    reuse_freed_memory()
    patient = Patient(implant="ArgusII", model="biphasic", thresholds_ua=50)
    model = Biphasic(patient.layout, patient.constants, RESOLUTION)
    peer = peer_of(model)
    stimuli, mixed = draw(BATCH, (0.45, 0.45)), draw(BATCH, (0.2, 1))
    few = np.concatenate([stimuli[:4], mixed[:4]])
    theirs = np.array([predictor(peer, stimulus)() for stimulus in few])
    error = (np.abs(model.percepts(few) - theirs).max(axis=1) / theirs.max(axis=1)).max()
    report({"case": "biphasic, largest error", "peer": "pulse2percept", "ours": float(error)})
    for case, batch in {
        "simulate": stimuli,
        "one percept": stimuli[:1],
        "mixed phases": mixed,
    }.items():
        race(
            f"biphasic, {case}",
            (lambda batch=batch: model.percepts(batch), len(batch)),
            pulse2percept=(predictor(peer, batch[0]), 1),
        )
    # pulse2percept's own defaults. Its time falls with lambda far more than ours does.
    short = Biphasic(
        patient.layout, patient.replace(rho_um=300, lambda_um=500).constants, RESOLUTION
    )
    race(
        "biphasic, rho 300 and lambda 500",
        (lambda: short.percepts(stimuli), BATCH),
        pulse2percept=(predictor(peer_of(short), stimuli[0]), 1),
    )
    # Our own form for GPUs, which shares segments between pixels and differentiates only winners.
    race(
        "biphasic, forward and backward",
        with_gradient(model.differentiable_percepts, stimuli),
        dense_PyTorch=with_gradient(model.dense, stimuli[:DENSE_BATCH]),
    )


if __name__ == "__main__":
    main()
