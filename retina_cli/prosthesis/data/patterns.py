"""Random patterns of current that vary smoothly over the array, as pictures do.

Phosphenes do not simply add. So stimuli whose electrodes are drawn independently teach an encoder
nothing about the broad patches of light that most pictures have.
"""

import numpy as np

from retina_cli.core.reading.arrays import spans

# A pattern is a sum of this many plane waves. They are drawn anew for each group of patterns.
WAVES, GROUP = 32, 1024
# The longest wave has this many cycles across the array. The shortest spans two electrodes.
FEWEST_CYCLES = 0.25
# A wave's size goes as its cycles to a power in this range. Natural scenes have a power near 0.
POWERS = (-1.0, 0.5)
# The mean and spread of what is added to a whole pattern, whose own spread is 1.
OFFSET = (0.45, 1.5)
# Each electrode also gets noise of its own, up to this many times the pattern's RMS.
MOST_NOISE = 1.5


def smooth_patterns(places: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, electrodes) within [-1, 1], and mostly positive. `places` is (electrodes, 2)."""
    places = (places - places.mean(axis=0)) / (np.ptp(places, axis=0).max() or 1)
    patterns = np.empty((count, len(places)), np.float32)
    for group in (patterns[rows] for rows in spans(count, GROUP)):
        group[:] = _waves(places, len(group), random)
        group += random.normal(*OFFSET, (len(group), 1)).astype(np.float32)
        group.clip(min=0, out=group)
        noise, peak = random.random((2, len(group), 1), np.float32)
        noise *= MOST_NOISE * np.sqrt(np.square(group).mean(axis=1, keepdims=True))
        group += noise * random.standard_normal(group.shape, np.float32)
        group *= peak / np.abs(group).max(axis=1, keepdims=True).clip(min=1e-9)
    return patterns


def _waves(places: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    cycles = np.geomspace(FEWEST_CYCLES, len(places) ** 0.5 / 2, WAVES, dtype=np.float32)
    direction, phase = random.uniform(0, 2 * np.pi, (2, WAVES, 1))
    along = np.cos(direction) * places[:, 0] + np.sin(direction) * places[:, 1]
    waves = np.cos(2 * np.pi * cycles[:, None] * along + phase, dtype=np.float32)
    sizes = cycles ** random.uniform(*POWERS, (count, 1)).astype(np.float32)
    sizes /= np.sqrt(np.square(sizes).sum(axis=1, keepdims=True) / 2)
    # BLAS would round differently with another number of threads, and a seed must give one store.
    return np.einsum("pw,we->pe", sizes * random.standard_normal(sizes.shape, np.float32), waves)
