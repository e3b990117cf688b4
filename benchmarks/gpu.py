"""The simulators and cell models on a CUDA GPU, beside plain PyTorch and beside the processor.

Speeds are in percepts or windows a second.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import biphasic
import ganglion
import numpy as np
import prosthesis
import torch
from measure import Contender, race

from retina_cli import Patient, TorchSimulator, synthesize
from retina_cli.core.training.devices import reuse_freed_memory
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.prosthesis.data.pairs import draw_stimuli
from retina_cli.prosthesis.phosphenes.axon_map.anatomy import build_model
from retina_cli.prosthesis.phosphenes.biphasic.dense import DenseBiphasic

Simulate = Callable[[torch.Tensor], torch.Tensor]


def waited_for(action: Callable[[], object], items: int) -> Contender:
    return lambda: (action(), torch.cuda.synchronize()), items


def race_simulators(
    name: str, ours: Simulate, dense: Simulate, stimuli: np.ndarray, few: int
) -> None:
    """The dense peer gets only `few` stimuli at a time, since it needs far more memory."""

    def contender(simulate: Simulate, batch: np.ndarray, device: str, gradient: bool) -> Contender:
        leaf = torch.tensor(batch, device=device, requires_grad=gradient)
        if gradient:
            return waited_for(lambda: simulate(leaf).square().sum().backward(), len(batch))
        return waited_for(lambda: simulate(leaf), len(batch))

    for case, gradient in (("simulate", False), ("forward and backward", True)):
        race(
            f"{name}, {case}",
            contender(ours, stimuli, "cuda", gradient),
            dense_PyTorch=contender(dense, stimuli[:few], "cuda", gradient),
            our_processor_kernels=contender(ours, stimuli, "cpu", gradient),
        )


def axon_map(resolution: int, count: int, few: int) -> None:
    module = TorchSimulator("paper", resolution)
    simulator, patient = module.simulator, module.simulator.patient
    model = build_model(patient.layout, patient.constants, resolution)
    stimuli = draw_stimuli(simulator, count, np.random.default_rng(0))
    dense = prosthesis.dense(model, simulator, "cuda")
    race_simulators(f"Axon Map at {resolution}", module, dense, stimuli, few)


def plain_biphasic(tables: DenseBiphasic) -> Simulate:
    """Every electrode's response at every segment of every pixel's axon, then the largest sum."""
    offsets = tables.segments[:, tables.axons, None] - tables.electrodes[:, None, None]
    log_spread = offsets.square().sum(dim=0) * (-0.5 / tables.effects.rho**2)

    def simulate(stimuli: torch.Tensor) -> torch.Tensor:
        brightness, size, streak = (each[:, None, None] for each in tables.effects(stimuli))
        exponents = log_spread / size + tables.log_sensitivity[..., None] / streak
        return (brightness * exponents.exp()).sum(dim=3).amax(dim=2)

    return simulate


def pulse_trains() -> None:
    patient = Patient(implant="ArgusII", model="biphasic", thresholds_ua=50)
    model = TorchSimulator(patient, biphasic.RESOLUTION).simulator.model
    dense = plain_biphasic(model.build_dense().cuda())
    for name, phases in (("biphasic", (0.45, 0.45)), ("biphasic with mixed phases", (0.2, 1))):
        race_simulators(name, model.differentiable_percepts, dense, biphasic.draw(1024, phases), 16)


def cell_models() -> None:
    with tempfile.TemporaryDirectory() as folder:
        recording = Recording(synthesize(Path(folder) / "retina", 9, 9000, height=50, width=50))
        for name in ("convnet", "lstm", "ltc", "cfc"):
            speeds = {}
            for label, fast, device in (
                ("ours", True, "cuda"),
                ("plain", False, "cuda"),
                ("cpu", True, "cpu"),
            ):
                step = ganglion.training_step(
                    ganglion.build(name, recording, fast).to(device), recording
                )
                speeds[label] = waited_for(step, ganglion.BATCH)
            race(
                f"train {name}",
                speeds["ours"],
                plain=speeds["plain"],
                our_processor_kernels=speeds["cpu"],
            )


if __name__ == "__main__":
    reuse_freed_memory()
    axon_map(28, 8192, 1024)
    axon_map(96, 1024, 128)
    pulse_trains()
    cell_models()
