"""open-retina's CNN for white noise, trained for a given time. Validation picks its weights.

Only the library's layers and loss are used, so it logs and downloads nothing.
"""

import copy
import time

import numpy as np
import torch
from exchange import correlation, load, serve
from openretina.modules.core.base_core import SimpleCoreWrapper
from openretina.modules.losses.poisson import PoissonLoss3d
from openretina.modules.readout.multi_readout import MultiSampledGaussianReadout
from torch import Tensor, nn

CHANNELS, LEARNING_RATE = (8, 16), 0.005
# The two layers' kernels. Short recordings' trials and small frames cut them further.
KERNEL_SECONDS, LONGEST_KERNELS = (0.5, 0.15), (30, 10)
KERNEL_SIDES = (9, 5)
CLIPS, CLIP_BINS = 2, 100
CHECKS, BINS_FOR_CHECK = 10, 4000
SESSION = "session"


class Network(nn.Module):
    def __init__(self, bin_rate: float) -> None:
        super().__init__()
        _, *frame, colours = load("train_frames").shape
        lengths = np.clip(np.multiply(KERNEL_SECONDS, bin_rate), 3, LONGEST_KERNELS).astype(int)
        sides = [min(side, min(frame) // 4 | 1) for side in KERNEL_SIDES]
        self.history, margin = int(sum(lengths - 1)), sum(side // 2 for side in sides)
        self.core = SimpleCoreWrapper(
            (colours, *CHANNELS),
            tuple(lengths.tolist()),
            tuple(sides),
            gamma_input=0,
            gamma_temporal=0,
            gamma_in_sparse=0,
            gamma_hidden=0,
            cut_first_n_frames=0,
            hidden_padding=False,
            convolution_type="separable",
        )
        grid, peaks = np.array(frame) - 2 * margin, load("peaks")
        rates = np.nanmean(load("train_responses"), axis=0).clip(1e-4)
        self.readout = MultiSampledGaussianReadout(
            (CHANNELS[-1], 1, *grid),
            {SESSION: len(peaks)},
            bias=True,
            init_mu_range=0.1,
            init_sigma_range=0.03,
            mean_activity_dict={SESSION: torch.tensor(rates + np.log(-np.expm1(-rates)))},
        )
        # Each cell starts at the peak of its STA, as (x, y) from -1 to 1.
        places = 2 * (peaks - margin) / np.maximum(grid - 1, 1) - 1
        self.readout[SESSION].mu.data[0, :, 0] = torch.tensor(places[:, ::-1].clip(-1, 1))
        sample = load("train_frames")[:BINS_FOR_CHECK]
        self.grey, self.contrast = float(sample.mean()), float(sample.std())

    def forward(self, clips: np.ndarray) -> Tensor:
        """(N, history + T, H, W, colours) to (N, T, cells)."""
        pixels = (torch.tensor(clips, dtype=torch.float32) - self.grey) / self.contrast
        return self.readout(self.core(pixels.permute(0, 4, 1, 2, 3)), data_key=SESSION)

    @torch.no_grad()
    def predict(self, frames: np.ndarray) -> np.ndarray:
        self.eval()
        starts = range(0, len(frames) - self.history, CLIP_BINS)
        parts = [self(frames[None, at : at + self.history + CLIP_BINS])[0] for at in starts]
        self.train()
        return np.pad(np.concatenate(parts), ((self.history, 0), (0, 0)))


def check(network: Network) -> float:
    predicted = network.predict(load("val_frames")[:BINS_FOR_CHECK])
    recorded = load("val_responses")[:BINS_FOR_CHECK]
    return float(np.mean(list(map(correlation, predicted.T, recorded.T, strict=True))))


def train(minutes: float, bin_rate: float) -> dict[str, np.ndarray | float]:
    torch.manual_seed(0)
    random, network, loss = np.random.default_rng(0), Network(bin_rate), PoissonLoss3d()
    frames, responses = load("train_frames"), load("train_responses")
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    window = np.arange(min(network.history + CLIP_BINS, len(frames) - 1))

    def step(learning_rate: float) -> None:
        bins = random.integers(len(frames) - len(window), size=(CLIPS, 1)) + window
        recorded = torch.tensor(responses[bins[:, network.history :]])
        known = ~recorded.isnan()
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.zero_grad()
        loss(network(frames[bins])[known][None, :, None], recorded[known][None, :, None]).backward()
        optimizer.step()

    step(0)  # torch starts up.
    seconds, best_r, best = 0.0, -np.inf, network.state_dict()
    for until in np.linspace(0, 60 * minutes, CHECKS + 1)[1:]:
        while seconds < until:  # The checks are off the clock.
            start = time.perf_counter()
            # The rate falls to zero over the last third, which helps any fixed budget.
            step(LEARNING_RATE * min(1, 3 * (1 - seconds / (60 * minutes))))
            seconds += time.perf_counter() - start
        if (r := check(network)) > best_r:
            best_r, best = r, copy.deepcopy(network.state_dict())
    network.load_state_dict(best)
    return {"test": network.predict(load("test_frames")), "val_r": best_r, "seconds": seconds}


if __name__ == "__main__":
    serve(train)
