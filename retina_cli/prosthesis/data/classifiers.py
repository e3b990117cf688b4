"""Digit classifiers, trained on first use: the judge that scores, and critics to train against.

They differ in architecture and seed, and no encoder ever gets a gradient from the judge.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from retina_cli import __version__
from retina_cli.core.reporting.progress import log
from retina_cli.core.storage.cache import cached_file
from retina_cli.core.training.devices import mixed_precision
from retina_cli.core.training.loop import Job, Schedule, fit
from retina_cli.prosthesis.data.augment import jitter
from retina_cli.prosthesis.data.digits import load_digits
from retina_cli.prosthesis.data.targets import Targets

DIGIT_SIZE = 28
BATCH = 128
# Channels, kernel size and stride of each convolution.
ARCHITECTURES = {
    "judge": ((16, 3, 1), (32, 3, 2), (64, 3, 2)),
    "critic-1": ((16, 5, 2), (32, 3, 2), (32, 3, 1)),
    "critic-2": ((16, 4, 2), (32, 5, 2)),
    "critic-3": ((16, 3, 2), (16, 3, 1), (48, 3, 2)),
}
# Batch norm ties a classifier to one contrast. The judge has none, so a dim digit is a digit.
NORMED = ("critic-1", "critic-3")
CRITICS = tuple(name for name in ARCHITECTURES if name != "judge")


class Classifier(nn.Module):
    """Percepts (N, H, W), clipped to [0, 1], to the logits of the ten digits."""

    def __init__(self, name: str, resolution: int) -> None:
        super().__init__()
        self.size = side = min(resolution, DIGIT_SIZE)
        layers: list[nn.Module] = []
        inputs = 1
        for channels, kernel, stride in ARCHITECTURES[name]:
            convolution = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2)
            layers += [convolution, *[nn.BatchNorm2d(channels)] * (name in NORMED), nn.ReLU()]
            inputs, side = channels, (side + kernel // 2 * 2 - kernel) // stride + 1
        layers += [nn.Flatten(), nn.Linear(inputs * side**2, 96), nn.ReLU(), nn.Linear(96, 10)]
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, percepts: Tensor) -> Tensor:
        images = percepts.clamp(0, 1)[:, None]
        if images.shape[-1] != self.size:
            images = functional.adaptive_avg_pool2d(images, self.size)
        return self.layers(images)


def trained_classifier(name: str, digits: str, resolution: int) -> Classifier:
    """A frozen classifier that has seen only the training split of `digits`."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(list(ARCHITECTURES).index(name))
        model = Classifier(name, resolution)
        key = [__version__, name, digits, model.size]
        path = cached_file(
            "classifiers", key, lambda path: _train(model, name, digits, path), ".safetensors"
        )
    model.load_state_dict(load_file(path))
    return model.eval().requires_grad_(False)


def _train(model: Classifier, name: str, digits: str, path: Path) -> None:
    log(f"Training the digit classifier '{name}' on {digits}. It will be cached.")
    training, validation = (
        (torch.from_numpy(part.at(model.size)), torch.as_tensor(part.labels))
        for part in Targets(digits, *load_digits(digits, "train")).split()
    )
    steps = len(training[0]) // BATCH

    def batches(epoch: int, skip: int) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(training[0])).split(BATCH)[skip:steps]:
            yield jitter(training[0][rows], 0.7), training[1][rows]

    def loss(batch: tuple[Tensor, ...]) -> Tensor:
        with mixed_precision(batch[0]):
            return functional.cross_entropy(model(batch[0]), batch[1])

    job = Job(
        model, steps, batches, loss, lambda: {"val_loss": loss(validation).item()}, lambda: None
    )
    schedule = Schedule(epochs=min(14, 1000 // steps), lr=4e-3, weight_decay=0.05)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        save_file(fit(job, schedule, Path(folder) / "checkpoint", quiet=True).best, path)
