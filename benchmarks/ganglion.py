"""The paper's four models beside the same networks in plain float32 PyTorch, in windows a second.

Our memory allocator's settings also speed the plain network up, and cannot be undone. So that is
timed twice: first as it comes, and then in turns with ours under those settings.

Arguments, all optional: cells, frame height and frame width.
"""

import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

import torch
from measure import Contender, compare, race, speeds_of

from retina_cli.core.training.devices import reuse_freed_memory
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.data.synth import synthesize
from retina_cli.ganglion.data.windows import Windows
from retina_cli.ganglion.inference.batches import outputs
from retina_cli.ganglion.models import model_class
from retina_cli.ganglion.models.base import CellModel
from retina_cli.ganglion.models.readout import Session

BATCH = 256


def build(name: str, recording: Recording, fast: bool) -> CellModel:
    kind = model_class(name)
    (_, height, width), options = recording.frames.shape, kind.Options()
    session = Session(height=height, width=width, cells=len(recording.cells), frame_rate=100)
    model = kind(options, options.architecture([session], seed=0))
    statistics = measure_statistics(recording, recording.splits["train"])
    model.readout().fit_scales(statistics, options.standardise)
    model.fast = fast
    return model


def training_step(model: CellModel, recording: Recording) -> Callable[[], None]:
    """Reading a batch, the forward and backward passes, and Adam."""
    windows = Windows(recording, recording.splits["train"], model.window, model.options.run, BATCH)
    batches = (batch for epoch in count() for batch in windows.batches(0, epoch))
    device = model.readout().device
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        clips, responses = (torch.from_numpy(each).to(device) for each in next(batches))
        optimizer.zero_grad()
        model.loss(model.output(clips), responses).backward()
        optimizer.step()

    return step


def prediction(model: CellModel, recording: Recording, windows: int) -> tuple[Callable, int]:
    movie = recording.frames.part(0, windows + model.window.warm_up)
    return lambda: list(outputs(model.eval(), movie, model.window.warm_up)), windows


def contenders(name: str, recording: Recording, fast: bool) -> dict[str, Contender]:
    return {
        f"train {name}": (training_step(build(name, recording, fast), recording), BATCH),
        f"predict {name}": prediction(
            build(name, recording, fast), recording, 4096 if fast else 512
        ),
    }


def main(cells: int = 9, height: int = 50, width: int = 50) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = synthesize(Path(folder) / "retina", cells, 5000, height=height, width=width)
        ours, plain = {}, {}
        for name in ("convnet", "lstm", "ltc", "cfc"):
            ours |= contenders(name, Recording(path), fast=True)
            plain |= contenders(name, Recording(path), fast=False)
        untouched = {case: speeds_of({case: contender})[case] for case, contender in plain.items()}
        reuse_freed_memory()
        for case in ours:
            speed = race(case, ours[case], plain_with_our_allocator=plain[case])
            compare(case, speed, "plain", untouched[case])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
