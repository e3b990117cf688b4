"""What the synthetic retina watches: uint8 frames, in grey or in colour."""

import numpy as np

FRAME_RATE = 100
SCENES = ("natural", "noise")
# The standard deviation of a disc's colours around its brightness, where white is 1.
TINT = 0.12


def dead_leaves(side: int, channels: int, random: np.random.Generator) -> np.ndarray:
    """Overlapping discs of power-law sizes, which have the edges and spectrum of natural scenes."""
    size = 400 + 2 * side
    world = np.full((size, size, channels), 128, np.uint8)
    count = size**2 // 25
    radii = np.minimum(2.5 / np.sqrt(1 - random.random(count)), size / 8).astype(int)
    corners = random.integers(0, size - 2 * radii[:, None], (count, 2))
    shades = random.beta(2, 2, (count, 1)) + random.normal(
        0, TINT * (channels > 1), (count, channels)
    )
    for radius, (top, left), shade in zip(radii, corners, 255 * shades.clip(0, 1), strict=True):
        y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        patch = world[top : top + 2 * radius + 1, left : left + 2 * radius + 1]
        patch[y**2 + x**2 <= radius**2] = shade
    return world


def draw_frames(
    world: np.ndarray | None, shape: tuple[int, int, int], seed: list[int], times: slice
) -> np.ndarray:
    """Views of the world, or with none binary noise, as the store holds them.

    Each second is one fixation with its own seed, so any slice can be drawn by itself.
    """
    seconds = []
    for second in range(times.start // FRAME_RATE, -(-times.stop // FRAME_RATE)):
        random = np.random.default_rng([*seed, second])
        if world is None:
            seconds.append(255 * random.integers(0, 2, (FRAME_RATE, *shape), np.uint8))
            continue
        views = np.lib.stride_tricks.sliding_window_view(world, shape)[:, :, 0]
        room = np.array(views.shape[:2]) - 1
        gaze = random.uniform(0, room) + random.normal(0, 0.5, (FRAME_RATE, 2)).cumsum(axis=0)
        seconds.append(views[tuple(gaze.round().clip(0, room).astype(int).T)])
    frames = np.concatenate(seconds)[times.start % FRAME_RATE :][: times.stop - times.start]
    return frames if shape[2] > 1 else frames[..., 0]
