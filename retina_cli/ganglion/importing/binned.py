"""A lab's own movie and binned responses, into a recording store."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reading.arrays import open_array, spans, split_key
from retina_cli.core.storage.stores import checksum
from retina_cli.ganglion.data.recordings import Material, Trial, check_size, write_recording
from retina_cli.ganglion.importing.axes import Arranged, arrange

Source = str | Path
UNITS = ("counts", "rates")
VALUES_AT_ONCE = 1 << 22


def import_recording(
    output: Source,
    stimulus: Source,
    response: Source,
    frame_rate: float,
    test_stimulus: Source | None = None,
    test_response: Source | None = None,
    *,
    units: str | None = None,
    cell_axis: str | None = None,
    force: bool = False,
) -> Path:
    """Each source is FILE or FILE:KEY. Whole-numbered responses are counts unless `units` says."""
    material = read_material(
        stimulus, response, frame_rate, test_stimulus, test_response, units, cell_axis
    )
    settings = {"frame_rate": frame_rate, "units": material.units, "cell_axis": cell_axis}
    settings |= fingerprints(
        stimulus=stimulus,
        response=response,
        test_stimulus=test_stimulus,
        test_response=test_response,
    )
    return write_recording(output, settings, lambda: material, force)


def read_material(
    stimulus: Source,
    response: Source,
    frame_rate: float,
    test_stimulus: Source | None,
    test_response: Source | None,
    units: str | None,
    cell_axis: str | None,
) -> Material:
    if not 0 < frame_rate < np.inf:
        raise UsageError(f"--frame-rate {frame_rate} must be a positive number of Hz.")
    if units and units not in UNITS:
        raise UsageError(unknown("units", units, UNITS))
    if bool(test_stimulus) != bool(test_response):
        raise UsageError("--test-stimulus and --test-response go together.")
    movie, spikes = arrange(open_array(stimulus), open_array(response), cell_axis)
    check_size((movie.size("h"), movie.size("w")), spikes.size("c"))
    training = _trials(movie, spikes)
    whole = _all_whole(training, spikes.size("c"))
    material = Material(training, frame_rate, units or ("counts" if whole else "rates"))
    if test_stimulus and test_response:
        clip, answers = arrange(
            open_array(test_stimulus), open_array(test_response), cell_axis, spikes.size("c")
        )
        check_same_frames(movie, clip)
        material.test = _trials(clip, answers)
        if answers.size("n") > clip.size("n"):
            times = slice(0, material.test[0].length)
            add_repeats(
                material, (answers.read(repeat, times) for repeat in range(answers.size("n")))
            )
        _all_whole(material.test, spikes.size("c"))
    return material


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


def add_repeats(material: Material, repeats: Iterable[np.ndarray]) -> None:
    """The test clip's response is the mean of its repeats."""
    material.repeats = np.stack(list(repeats), dtype=np.float32, casting="unsafe")
    material.test[0].responses = material.repeats.mean(axis=0).__getitem__


def fingerprints(**sources: Source | None) -> dict[str, Any]:
    """Sources by their content, so that a changed file counts as another setting."""
    known: dict[Path, Any] = {}
    described = {}
    for name, source in sources.items():
        if source:
            path, key = split_key(source)
            if path not in known:
                known[path] = checksum(path)
            described[name] = f"{known[path][0]} bytes, CRC {known[path][1]:08x}" + (
                f", {key}" if key else ""
            )
    return described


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
