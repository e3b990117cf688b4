"""A synthetic retina: linear-nonlinear Poisson cells with known filters."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from retina_cli.core.errors import UsageError, system_failures, unknown
from retina_cli.core.reading.arrays import spans
from retina_cli.core.resources import require_disk, require_memory
from retina_cli.core.settings import Seed, Settings
from retina_cli.ganglion.data.recordings import DEFAULT_PATH
from retina_cli.ganglion.data.writing import RecordingSource, Trial, check_size, write_recording

FRAME_RATE = 100
TAPS = 30
TEST_FRAMES, REPEATS = 1000, 20
FEWEST_FRAMES = 500
SCENES = ("natural", "noise")
PEAK_SPIKES_PER_FRAME = 2.0


class SynthSettings(Settings):
    cells: int
    frames: int = Field(le=10**15)
    seed: Seed
    size: tuple[int, int]
    scene: str


@system_failures()
def synthesize(
    output: Path | str = DEFAULT_PATH,
    cells: int = 9,
    frames: int = 30_000,
    seed: int = 0,
    *,
    height: int = 50,
    width: int = 50,
    scene: str = "natural",
    force: bool = False,
) -> Path:
    """Make a recording of linear-nonlinear Poisson cells, at 100 frames a second.

    The store also holds `true_fields`, `true_time_courses` and the test clip's `true_rates`.

    Arguments:
        output: The store to write.
        cells: How many. Even ones are OFF, and odd ones ON.
        frames: How many, besides a test clip of 1,000 that is repeated 20 times.
        seed: For the cells, the movie and the spikes.
        height, width: Of a frame, in pixels.
        scene: "natural" for overlapping discs under a wandering gaze, or "noise".
        force: Replace a store that was made with other settings.

    Example:
        >>> from retina_cli import Recording
        >>> path = synthesize("noise.zarr", cells=2, frames=500, height=8, width=8, scene="noise")
        >>> Recording(path).responses.shape
        (1500, 2)
    """
    request = {"cells": cells, "frames": frames, "seed": seed, "size": (height, width)}
    settings = SynthSettings.parse(request | {"scene": scene}, error=UsageError)
    cells, frames, seed = settings.cells, settings.frames, settings.seed
    height, width = settings.size
    if scene not in SCENES:
        raise UsageError(unknown("scene", scene, SCENES))
    if cells < 1 or frames < FEWEST_FRAMES or min(height, width) < 4:
        raise UsageError(f"A retina needs a cell, {FEWEST_FRAMES} frames and 4x4 pixels at least.")
    check_size((height, width), cells)

    def gather() -> RecordingSource:
        require_disk(Path(output), frames * (height * width + 4 * cells), "Lower --frames.")
        require_memory(cells * (frames * 24 + height * width * 24), "Lower --frames or --cells.")
        random = np.random.default_rng([seed, 0])
        fields, courses = _filters(cells, height, width, random)
        world = _dead_leaves(max(height, width), random) if scene == "natural" else None
        movies = [partial(_frames, world, (height, width), [seed, part]) for part in (1, 2)]
        drive, test_drive = (
            _drive(movie, length, fields, courses)
            for movie, length in zip(movies, (frames, TEST_FRAMES), strict=True)
        )
        rates, test_rates = (
            _rates(part, drive.mean(axis=0), drive.std(axis=0)) for part in (drive, test_drive)
        )
        source = RecordingSource(
            training=[Trial(frames, movies[0], random.poisson(rates).__getitem__)],
            test=[Trial(TEST_FRAMES, movies[1], test_rates.__getitem__)],
            frame_rate=float(FRAME_RATE),
            units="counts",
            truth={"true_fields": fields, "true_time_courses": courses, "true_rates": test_rates},
        )
        source.add_repeats(random.poisson(test_rates) for _ in range(REPEATS))
        return source

    return write_recording(output, settings, gather, force)


def _filters(
    cells: int, height: int, width: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centre-surround fields (cells, H, W) on a jittered grid, and time courses (cells, TAPS) by
    lag from 1. Even cells are OFF and odd ones ON."""
    across = int(np.ceil(np.sqrt(cells)))
    grid = np.stack(np.divmod(np.arange(cells), across), axis=1) + random.normal(
        0.5, 0.1, (cells, 2)
    )
    centres = (0.12 + 0.76 * grid / across) * (height, width)
    sizes = max(1.0, min(height, width) / 20) * random.uniform(0.8, 1.25, (cells, 1, 1))
    y, x = np.indices((height, width))
    squares = (
        (y - centres[:, 0, None, None]) ** 2 + (x - centres[:, 1, None, None]) ** 2
    ) / sizes**2
    # The surround is twice as wide as the centre.
    fields = np.exp(-squares / 2) - 0.15 * np.exp(-squares / 8)
    # A lobe that peaks after 60 to 90 ms, and a weaker rebound at 1.8 times that.
    phase = np.arange(1, TAPS + 1) / random.uniform(6, 9, (cells, 1))
    courses = (phase * np.exp(1 - phase)) ** 6 - 0.5 * (phase / 1.8 * np.exp(1 - phase / 1.8)) ** 7
    courses[::2] *= -1
    return fields.astype(np.float32), courses.astype(np.float32)


def _dead_leaves(side: int, random: np.random.Generator) -> np.ndarray:
    """Overlapping discs of power-law sizes, which have the edges and spectrum of natural scenes."""
    size = 400 + 2 * side
    world = np.full((size, size), 128, np.uint8)
    for _ in range(size**2 // 25):
        radius = int(min(2.5 / np.sqrt(1 - random.random()), size / 8))
        top, left = random.integers(0, size - 2 * radius, 2)
        y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        patch = world[top : top + 2 * radius + 1, left : left + 2 * radius + 1]
        patch[y**2 + x**2 <= radius**2] = 255 * random.beta(2, 2)
    return world


def _frames(
    world: np.ndarray | None, shape: tuple[int, int], seed: list[int], times: slice
) -> np.ndarray:
    """Each second is one fixation with its own seed, so any slice can be drawn by itself."""
    seconds = []
    for second in range(times.start // FRAME_RATE, -(-times.stop // FRAME_RATE)):
        random = np.random.default_rng([*seed, second])
        if world is None:
            seconds.append(255 * random.integers(0, 2, (FRAME_RATE, *shape), np.uint8))
            continue
        views = np.lib.stride_tricks.sliding_window_view(world, shape)
        room = np.array(views.shape[:2]) - 1
        gaze = random.uniform(0, room) + random.normal(0, 0.5, (FRAME_RATE, 2)).cumsum(axis=0)
        seconds.append(views[tuple(gaze.round().clip(0, room).astype(int).T)])
    return np.concatenate(seconds)[times.start % FRAME_RATE :][: times.stop - times.start]


def _drive(
    movie: Callable[[slice], np.ndarray], length: int, fields: np.ndarray, courses: np.ndarray
) -> np.ndarray:
    """(T, cells). The response at t sees frames t - 1 and earlier, and grey before the first."""
    flat = fields.reshape(len(fields), -1)
    blocks = spans(length, max(FRAME_RATE, (1 << 23) // flat.shape[1]))
    seen = np.concatenate(
        [
            (movie(rows).reshape(-1, flat.shape[1]) / np.float32(255) - 0.5) @ flat.T
            for rows in blocks
        ]
    )
    filtered = [
        np.convolve(trace, np.append(0, course))[:length]
        for trace, course in zip(seen.T, courses, strict=True)
    ]
    return np.stack(filtered, axis=1)


def _rates(drive: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Spikes per frame: sparse, and saturating."""
    return (PEAK_SPIKES_PER_FRAME / (1 + np.exp(4 - 1.6 * (drive - mean) / spread))).astype(
        np.float32
    )
