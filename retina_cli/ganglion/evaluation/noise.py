"""Pixel noise, for `retina robustness`."""

from dataclasses import dataclass

import numpy as np

from retina_cli.ganglion.data.levels import Levels
from retina_cli.ganglion.data.rows import Rows

# No noise, and the two levels of Dobek et al. (2025), in 255ths of white.
SIGMAS = (0, 25, 50)


@dataclass
class NoisyMovie:
    """A movie with clipped Gaussian noise. Each frame has its own seed, so a frame looks the same
    in every window and to every model."""

    movie: Rows
    levels: Levels
    sigma: float
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.movie.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        frames, (black, white) = self.movie[rows], self.levels
        seeds = (
            [self.seed, (self.movie.start + at) // self.movie.repeat]
            for at in range(rows.start, rows.stop)
        )
        randoms = map(np.random.default_rng, seeds)
        noise = np.stack([each.standard_normal(self.shape[1:], np.float32) for each in randoms])
        return np.clip(frames + noise * (self.sigma / 255 * (white - black)), black, white)
