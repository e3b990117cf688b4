"""The paper's four models beside the same networks in plain float32 PyTorch, in windows a second."""

import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

import torch
from measure import race

from retina_cli.core.devices import reuse_freed_memory
from retina_cli.ganglion.inference import outputs
from retina_cli.ganglion.models import model_class
from retina_cli.ganglion.models.base import CellModel, Shape
from retina_cli.ganglion.recordings import Recording
from retina_cli.ganglion.survey import measure
from retina_cli.ganglion.synth import synthesize
from retina_cli.ganglion.windows import Windows

BATCH = 256


def build(name: str, recording: Recording, fast: bool) -> CellModel:
    kind = model_class(name)
    model = kind(Shape(*recording.frames.shape[1:], len(recording.cells), 100), kind.Options())
    model.fit_scalers(measure(recording, recording.splits["train"]))
    model.fast = fast
    return model


def training_step(model: CellModel, recording: Recording) -> Callable[[], None]:
    """Reading a batch, the forward and backward passes, and Adam."""
    windows = Windows(recording, recording.splits["train"], model.history, model.options.run, BATCH)
    batches = (batch for epoch in count() for batch in windows.batches(0, epoch))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        clips, responses = map(torch.from_numpy, next(batches))
        optimizer.zero_grad()
        model.loss(model.scaled(clips), responses).backward()
        optimizer.step()

    return step


def prediction(model: CellModel, recording: Recording, windows: int) -> tuple[Callable, int]:
    movie = recording.movie(0, windows + model.history)
    return lambda: list(outputs(model.eval(), movie, model.history)), windows


def main(cells: int = 9, height: int = 50, width: int = 50) -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        path = synthesize(Path(folder) / "retina", cells, 5000, height=height, width=width)
        recording = Recording(path)
        for name in ("convnet", "lstm", "ltc", "cfc"):
            ours, plain = build(name, recording, True), build(name, recording, False)
            steps = [(training_step(model, recording), BATCH) for model in (ours, plain)]
            race(f"train {name}", steps[0], plain_PyTorch=steps[1])
            race(
                f"predict {name}",
                prediction(ours, recording, 4096),
                plain_PyTorch=prediction(plain, recording, 512),
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
