"""A synthetic retina: a recording of cells whose filters and rates are known."""

from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from retina_cli.core.errors import UsageError, system_failures, unknown
from retina_cli.core.resources import require_disk, require_memory
from retina_cli.core.settings import Seed, Settings
from retina_cli.ganglion.data.recordings import DEFAULT_PATH
from retina_cli.ganglion.data.synth_cells import Retina
from retina_cli.ganglion.data.synth_scenes import FRAME_RATE, SCENES, dead_leaves, draw_frames
from retina_cli.ganglion.data.writing import RecordingSource, Trial, check_size, write_recording

TEST_FRAMES, REPEATS = 1000, 20
FEWEST_FRAMES = 500
# The calcium indicator. Its step for a spike, its noise and its drift are in dF/F.
DECAY_SECONDS, SPIKE_STEP, NOISE, DRIFT = 0.3, 0.05, 0.05, 0.04
DRIFT_PERIODS_SECONDS = (40, 110, 300)


class SynthSettings(Settings):
    cells: int
    frames: int = Field(le=10**15)
    seed: Seed
    size: tuple[int, int]
    scene: str
    colour: bool = False
    calcium: bool = False
    population: str = "linear"
    """Stores that do not say hold linear-nonlinear cells of one type, which are no longer made."""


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
    colour: bool = False,
    calcium: bool = False,
    force: bool = False,
) -> Path:
    """Make a recording of five types of Poisson cells, at 100 frames a second.

    Types 0 and 1 are sustained OFF and ON cells with strong, delayed surrounds. Types 2 and 3 are
    transient OFF and ON cells with rectified subunits, and type 4 is ON-OFF. Each tiles the frame.

    `Recording.array` reads what made them. `true_rates` (1000, cells) is in spikes per frame of
    the test clip, and the others have a row for each cell:

    - `true_types`, `true_subunits` (whether it has any), and `true_polarities`: -1 for OFF, 1 for
      ON and 0 for ON-OFF.
    - `true_centres` (row, column), `true_sigmas` in pixels, and `true_colours`, a weight a channel.
    - `true_fields` (H, W), the centre less the surround, and `true_surrounds`, the surround alone.
    - `true_time_courses` and `true_surround_time_courses`, at lags of 1 to 30 frames.

    Arguments:
        output: The store to write.
        cells: How many. Every fifth is ON-OFF. Of the rest, even ones are OFF and odd ones ON.
        frames: How many, besides a test clip of 1,000 that is repeated 20 times.
        seed: For the cells, the movie and the spikes.
        height, width: Of a frame, in pixels.
        scene: "natural" for overlapping discs under a wandering gaze, or "noise".
        colour: Two channels. Type 1 is then colour-opponent: ON to the second, OFF to the first.
        calcium: Store traces: the spikes through an indicator's decay, with noise and slow drift.
        force: Replace a store that was made with other settings.

    Example:
        >>> from retina_cli import Recording
        >>> path = synthesize("noise.zarr", cells=2, frames=500, height=8, width=8, scene="noise")
        >>> Recording(path).responses.shape
        (1500, 2)
    """
    request = {"cells": cells, "frames": frames, "seed": seed, "size": (height, width)}
    kinds = {"scene": scene, "colour": colour, "calcium": calcium, "population": "mixed"}
    settings = SynthSettings.parse(request | kinds, error=UsageError)
    cells, frames, seed = settings.cells, settings.frames, settings.seed
    height, width = settings.size
    if scene not in SCENES:
        raise UsageError(unknown("scene", scene, SCENES))
    if cells < 1 or frames < FEWEST_FRAMES or min(height, width) < 4:
        raise UsageError(f"A retina needs a cell, {FEWEST_FRAMES} frames and 4x4 pixels at least.")
    check_size((height, width), cells)
    return write_recording(output, settings, partial(_record, Path(output), settings), force)


def _record(output: Path, settings: SynthSettings) -> RecordingSource:
    cells, frames, (height, width) = settings.cells, settings.frames, settings.size
    channels = 2 if settings.colour else 1
    require_disk(output, frames * (height * width * channels + 4 * cells), "Lower --frames.")
    require_memory(cells * (frames * 24 + height * width * 32), "Lower --frames or --cells.")
    random, shape = np.random.default_rng([settings.seed, 0]), (height, width, channels)
    retina, natural = Retina(cells, shape, random), settings.scene == "natural"
    world = dead_leaves(max(height, width), channels, random) if natural else None
    movie, clip = (partial(draw_frames, world, shape, [settings.seed, part]) for part in (1, 2))
    drive = retina.drive(movie, frames)
    rates, test_rates = (
        retina.rates(each, drive) for each in (drive, retina.drive(clip, TEST_FRAMES))
    )

    def respond(rates: np.ndarray) -> np.ndarray:
        return _traces(rates, random) if settings.calcium else random.poisson(rates)

    source = RecordingSource(
        training=[Trial(frames, movie, respond(rates).__getitem__)],
        test=[Trial(TEST_FRAMES, clip, test_rates.__getitem__)],
        frame_rate=float(FRAME_RATE),
        units="trace" if settings.calcium else "counts",
        truth=retina.truth() | {"true_rates": test_rates},
    )
    source.add_repeats(respond(test_rates) for _ in range(REPEATS))
    return source


def _traces(rates: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """dF/F, which starts at each cell's mean level."""
    from scipy.signal import lfilter

    kept = np.exp(-1 / (DECAY_SECONDS * FRAME_RATE))
    turns = np.arange(len(rates))[:, None] / FRAME_RATE / np.array(DRIFT_PERIODS_SECONDS)
    traces = np.empty_like(rates)
    for rate, trace in zip(rates.T, traces.T, strict=True):
        calcium, _ = lfilter([1], [1, -kept], random.poisson(rate), zi=[rate.mean() / (1 - kept)])
        drift = np.sin(2 * np.pi * (turns + random.random(turns.shape[1]))).sum(axis=1)
        trace[:] = SPIKE_STEP * calcium + DRIFT * drift + random.normal(0, NOISE, len(rate))
    return traces
