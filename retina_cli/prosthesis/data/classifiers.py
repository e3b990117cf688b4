"""Digit classifiers, trained on first use: the judge that scores, and critics to train against.

They differ in architecture and seed, and no encoder ever gets a gradient from the judge.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.reporting.progress import log
from retina_cli.core.storage.cache import Arrays, cached, code_version, temporary_file
from retina_cli.core.training.devices import mixed_precision, seeded
from retina_cli.core.training.loop import Job, Schedule, fit
from retina_cli.prosthesis.data.augment import jitter
from retina_cli.prosthesis.data.targets import PictureBatch, Targets

DIGIT_SIZE = 28
BATCH = 128
# Training ends after this many epochs, or about this many steps if that comes first.
MOST_EPOCHS, MOST_STEPS = 14, 1000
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
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, percepts: Tensor) -> Tensor:
        images = percepts.clamp(0, 1)[:, None]
        if images.shape[-1] != self.size:
            images = functional.adaptive_avg_pool2d(images, self.size)
        return self.layers(images)


def trained_classifier(name: str, digits: str, resolution: int) -> Classifier:
    """A frozen classifier that has seen only the training split of `digits`."""
    with seeded(list(ARCHITECTURES).index(name)), torch.enable_grad():
        model = Classifier(name, resolution)
        code = code_version(("prosthesis/data", "core/training"), ("torch",))
        key = [name, digits, model.size, code]
        weights = cached("classifiers", key, lambda: _train(model, name, digits))
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return model.eval().requires_grad_(False)


def _train(model: Classifier, name: str, digits: str) -> Arrays:
    log(f"Training the digit classifier '{name}' on {digits}. It will be cached.")
    (images, labels), validation = (
        PictureBatch(torch.from_numpy(part.at(model.size)), torch.as_tensor(part.labels))
        for part in Targets.built_in(digits, "train").split()
    )
    assert labels is not None
    steps = len(images) // BATCH

    def batches(epoch: int, skip: int) -> Iterator[PictureBatch]:
        for rows in torch.randperm(len(images)).split(BATCH)[skip:steps]:
            yield PictureBatch(jitter(images[rows]), labels[rows])

    def loss(batch: PictureBatch) -> Tensor:
        assert batch.labels is not None
        with mixed_precision(batch.targets):
            return functional.cross_entropy(model(batch.targets), batch.labels)

    job = Job(model, steps, batches, loss, lambda: {"val_loss": loss(validation).item()})
    schedule = Schedule(epochs=min(MOST_EPOCHS, MOST_STEPS // steps), lr=4e-3, weight_decay=0.05)
    with temporary_file(".safetensors") as checkpoint:
        best = fit(job, schedule, checkpoint, quiet=True).best
    return {name: weight.numpy() for name, weight in best.items()}
