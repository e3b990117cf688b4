"""A lab's own movie and binned responses, into a recording store."""

from functools import partial
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, system_failures, unknown
from retina_cli.core.reading.arrays import ArraySource, files_among, open_array, spans
from retina_cli.core.settings import Settings
from retina_cli.ganglion.data.writing import RecordingSource, Trial, check_size, write_recording
from retina_cli.ganglion.importing.axes import Arranged, arrange
from retina_cli.ganglion.importing.sources import describe_sources

UNITS = ("counts", "rates")
MAX_FRAME_RATE = 1_000_000
VALUES_AT_ONCE = 1 << 22


class BinnedSettings(Settings):
    frame_rate: float
    units: str
    cell_axis: str | None
    stimulus: str
    response: str
    test_stimulus: str | None = None
    test_response: str | None = None


@system_failures()
def import_recording(
    output: Path | str,
    stimulus: ArraySource,
    response: ArraySource,
    frame_rate: float,
    test_stimulus: ArraySource | None = None,
    test_response: ArraySource | None = None,
    *,
    units: str | None = None,
    cell_axis: str | None = None,
    force: bool = False,
) -> Path:
    """Make a recording from a movie and responses that are already binned to its frames.

    Each source is an array, a file, or "FILE:KEY" for one array of a file that holds several.

    Arguments:
        output: The store to write.
        stimulus: The movie, (T, H, W) or (trials, T, H, W).
        response: (T, cells) or (trials, T, cells).
        frame_rate: Frames a second.
        test_stimulus: A clip to score on. Without one, a tenth of the movie is held out.
        test_response: The responses to it, perhaps as (repeats, T, cells).
        units: "counts" or "rates". Default: counts if all responses are whole numbers.
        cell_axis: "first", "middle" or "last", where the lengths do not tell.
        force: Replace a store that was made from other sources.

    Example:
        >>> from retina_cli import Recording
        >>> movie, counts = np.zeros((100, 4, 5), np.uint8), np.ones((100, 3))
        >>> Recording(import_recording("lab.zarr", movie, counts, frame_rate=30)).cells
        ['0', '1', '2']
    """
    source = read_binned(
        stimulus, response, frame_rate, test_stimulus, test_response, units, cell_axis
    )
    described = describe_sources(
        stimulus=stimulus,
        response=response,
        test_stimulus=test_stimulus,
        test_response=test_response,
    )
    settings = BinnedSettings(
        frame_rate=frame_rate, units=source.units, cell_axis=cell_axis, **described
    )
    inputs = files_among(stimulus, response, test_stimulus, test_response)
    return write_recording(output, settings, lambda: source, force, inputs)


def read_binned(
    stimulus: ArraySource,
    response: ArraySource,
    frame_rate: float,
    test_stimulus: ArraySource | None,
    test_response: ArraySource | None,
    units: str | None,
    cell_axis: str | None,
) -> RecordingSource:
    if not 0 < frame_rate <= MAX_FRAME_RATE:
        raise UsageError(
            f"--frame-rate {frame_rate} must be above 0, and {MAX_FRAME_RATE:,} at most."
        )
    if units and units not in UNITS:
        raise UsageError(unknown("units", units, UNITS))
    if (test_stimulus is None) != (test_response is None):
        raise UsageError("--test-stimulus and --test-response go together.")
    movie, spikes = arrange(
        open_array(stimulus, "stimulus"), open_array(response, "response"), cell_axis
    )
    check_size((movie.size("h"), movie.size("w")), spikes.size("c"))
    training = _trials(movie, spikes)
    whole = _all_whole(training, spikes.size("c"))
    source = RecordingSource(training, frame_rate, units or ("counts" if whole else "rates"))
    if test_stimulus is not None and test_response is not None:
        clip, answers = arrange(
            open_array(test_stimulus, "test_stimulus"),
            open_array(test_response, "test_response"),
            cell_axis,
            spikes.size("c"),
        )
        check_same_frames(movie, clip)
        source.test = _trials(clip, answers)
        if answers.size("n") > clip.size("n"):
            times = slice(0, source.test[0].length)
            source.add_repeats(answers.read(repeat, times) for repeat in range(answers.size("n")))
        _all_whole(source.test, spikes.size("c"))
    return source


def check_same_frames(movie: Arranged, clip: Arranged) -> None:
    ours, theirs = (
        f"{array.size('h')}x{array.size('w')} {array.array.dtype.kind.replace('u', 'i')}"
        for array in (movie, clip)
    )
    if ours != theirs:
        raise RetinaError(
            f"{clip.array.name} has frames of {clip.size('h')}x{clip.size('w')} "
            f"{clip.array.dtype}, and "
            f"{movie.array.name} has {movie.size('h')}x{movie.size('w')} {movie.array.dtype}. "
            "They must match."
        )


def _trials(movie: Arranged, spikes: Arranged) -> list[Trial]:
    length = min(movie.size("t"), spikes.size("t"))
    return [
        Trial(length, partial(movie.read, n), partial(spikes.read, n))
        for n in range(movie.size("n"))
    ]


def _all_whole(trials: list[Trial], cells: int) -> bool:
    """Reads every response, so that a bad value is met before the movie is copied."""
    blocks = (
        trial.responses(rows)
        for trial in trials
        for rows in spans(trial.length, VALUES_AT_ONCE // cells)
    )
    return sum(np.count_nonzero(block % 1) for block in blocks) == 0
