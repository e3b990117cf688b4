"""How close percepts come to their targets (Table 2)."""

from collections.abc import Callable

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from retina_cli.prosthesis.data.classifiers import trained_classifier
from retina_cli.prosthesis.data.targets import Targets

PIXELS_PER_BLOCK = 1 << 19
SSIM_WINDOW = 7


@torch.no_grad()
def score(
    perceive: Callable[[Tensor], Tensor], targets: Targets, resolution: int, device: str
) -> dict[str, float | None]:
    """Score the signed percepts that `perceive` gives for the targets, with data range 1."""
    judge = (
        None if targets.labels is None else trained_classifier("judge", targets.name, resolution)
    )
    sums = np.zeros(4)
    for block in targets.blocks(max(128, PIXELS_PER_BLOCK // resolution**2)):
        images = block.at(resolution)
        percepts = perceive(torch.from_numpy(images).to(device)).cpu()
        error = percepts.numpy().astype(np.float64) - images
        correct = (judge(percepts).argmax(dim=1).numpy() == block.labels).mean() if judge else 0
        means = [
            np.abs(error).mean(),
            np.square(error).mean(),
            _ssim(percepts.numpy(), images),
            correct,
        ]
        sums += len(block) * np.array(means)
    mae, mse, ssim, accuracy = (sums / len(targets)).tolist()
    return {
        "mae": mae,
        "mse": mse,
        "ssim": ssim if resolution >= SSIM_WINDOW else None,
        "psnr": float(-10 * np.log10(mse)) if mse else None,
        "acc": accuracy if judge else None,
    }


def _ssim(percepts: np.ndarray, images: np.ndarray) -> float:
    """The mean SSIM, from one call on all images stacked into a tall one.

    SSIM leaves out each image's border, and those are the only windows that span two images.
    """
    size, edge = images.shape[-1], SSIM_WINDOW // 2
    if size < SSIM_WINDOW:
        return 0.0
    tall = [stack.reshape(-1, size).astype(np.float64) for stack in (percepts, images)]
    _, local = structural_similarity(*tall, win_size=SSIM_WINDOW, data_range=1, full=True)
    return local.reshape(images.shape)[:, edge:-edge, edge:-edge].mean()
