"""The simulator beside pulse2percept and dense PyTorch, in percepts a second.

Arguments, all optional: resolution, electrodes along a side, and rho in microns.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from measure import race, report
from pulse2percept.stimuli import Stimulus

from retina_cli import Patient, Simulator, TorchSimulator, generate_pairs
from retina_cli.core.training.devices import reuse_freed_memory
from retina_cli.prosthesis.data.pairs import draw_stimuli
from retina_cli.prosthesis.phosphenes.axon_map.anatomy import TracedAxonMap, build_model

# The fastest batches for the peers on the paper's patient.
PEER_BATCH, DENSE_BATCH = 256, 64


def batched(model: TracedAxonMap, stimuli: np.ndarray) -> np.ndarray:
    """pulse2percept's fastest use: the batch along its time axis."""
    times = np.arange(float(len(stimuli)))
    stimulus = Stimulus(stimuli.T, electrodes=model.implant.electrode_names, time=times)
    return model.predict_percept(stimulus, t_percept=times).data.transpose(2, 0, 1)


def dense(
    model: TracedAxonMap, simulator: Simulator, device: str = "cpu"
) -> Callable[[torch.Tensor], torch.Tensor]:
    """One matrix product for every pixel's segments, then the largest magnitude."""
    lengths = model.axon_idx_end - model.axon_idx_start
    steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    entries = torch.from_numpy(model.axon_contrib[model.axon_idx_start[:, None] + steps])
    electrodes = torch.from_numpy(simulator.layout.microns).float()
    distances = torch.cdist(entries[..., :2].flatten(0, 1), electrodes)
    rows = entries[..., 2].reshape(-1, 1) * torch.exp(-(distances**2) / (2 * model.rho**2))
    rows = rows.to(device)

    def simulate(stimuli: torch.Tensor) -> torch.Tensor:
        fields = (stimuli @ rows.T).view(len(stimuli), *steps.shape)
        with torch.no_grad():
            winners = fields.abs().argmax(dim=2, keepdim=True)
        return fields.gather(2, winners)

    return simulate


def with_gradient(simulate: Callable, stimuli: np.ndarray) -> tuple[Callable, int]:
    leaf = torch.tensor(stimuli, requires_grad=True)
    return lambda: simulate(leaf).square().sum().backward(), len(stimuli)


def linearised(simulator: Simulator, stimuli: np.ndarray) -> np.ndarray:
    percepts, pull_back = simulator.model.linearised(stimuli)
    return pull_back(2 * percepts)


def main(resolution: int = 28, side: int = 9, rho: int = 400) -> None:
    reuse_freed_memory()
    changes = {"rows": side, "cols": side, "pitch_um": 4000 / (side - 1), "rho_um": rho}
    patient = Patient.load().replace(**changes)
    module = TorchSimulator(patient, resolution)
    simulator = module.simulator
    model = build_model(patient.layout, patient.constants, resolution)
    stimuli = draw_stimuli(simulator, simulator.batch_size, np.random.default_rng(0))
    usual = len(sys.argv) == 1
    few = stimuli[: PEER_BATCH if usual else 8]
    ours, theirs = (
        (lambda: simulator(stimuli), len(stimuli)),
        (lambda: batched(model, few), len(few)),
    )
    # Magnitudes, since either sign is right where two segments tie.
    error = np.abs(np.abs(simulator(few)) - np.abs(batched(model, few))).max()
    report({"case": "largest error", "peer": "pulse2percept", "ours": float(error)})
    race(
        "one percept",
        (lambda: simulator(few[:1]), 1),
        pulse2percept=(lambda: batched(model, few[:1]), 1),
    )
    if not usual:
        race("simulate", ours, pulse2percept=theirs)
        return
    plain, some = dense(model, simulator), stimuli[:DENSE_BATCH]
    race(
        "simulate",
        ours,
        pulse2percept=theirs,
        dense_PyTorch=(lambda: plain(torch.from_numpy(some)), len(some)),
    )
    race(
        "forward and backward",
        with_gradient(module, stimuli[:1024]),
        dense_PyTorch=with_gradient(plain, some),
    )
    race(
        "one percept and its gradient",
        (lambda: linearised(simulator, few[:1]), 1),
        dense_PyTorch=with_gradient(plain, few[:1]),
    )
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "pairs"
        race(
            "pairs to disk",
            (lambda: shutil.rmtree(generate_pairs(store)), 250_000),
            pulse2percept=theirs,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
