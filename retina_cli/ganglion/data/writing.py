"""Writing a recording store, in bounded memory, from trials that are read a slice at a time."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, Unavailable
from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.resources import require_disk
from retina_cli.core.settings import Settings
from retina_cli.core.storage.stores import StoreDraft, write_store
from retina_cli.ganglion.data import splits
from retina_cli.ganglion.data.alignment import measure_alignment_and_slips
from retina_cli.ganglion.data.levels import Levels, usual_levels
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.data.recordings import RECORDING, RecordingFacts, Units, sampled_extent
from retina_cli.ganglion.data.rows import Rows, chunk_name

MAX_FRAME_SIDE = 1024
MAX_CELLS = 10_000
CHUNK_BYTES = 1 << 25
# A test clip that is this many times brighter or darker than the movie is on another scale.
OTHER_SCALE = 20

Reader = Callable[[slice], np.ndarray]


@dataclass
class Trial:
    """`length` unbroken frames, and their responses (bins, cells), read a slice at a time."""

    length: int
    frames: Reader
    responses: Reader


@dataclass
class RecordingSource:
    """What goes into a store."""

    training: list[Trial]
    frame_rate: float
    units: Units
    """'counts' in each bin, 'rates' in Hz, or a 'trace' in any unit."""
    test: list[Trial] = field(default_factory=list)
    repeats: np.ndarray | None = None
    """(repeats, T, cells) for a single test trial."""
    cells: Sequence[str] = ()
    truth: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What made a synthetic retina."""
    bins_per_frame: int = 1
    levels: Levels | None = None
    """Black and white, if the user or the file declares them."""
    pixel_um: float | None = None
    check_alignment: bool = False
    refusal_if_no_lag: str | None = None
    """For a doubtful clock: what to say unless the responses are seen to follow the movie."""
    notes: list[str] = field(default_factory=list)

    def add_repeats(self, repeats: Iterable[np.ndarray]) -> None:
        """The test clip's response is the mean of those repeats in which it is known."""
        self.repeats = np.stack(list(repeats), dtype=np.float32, casting="unsafe")
        self.test[0].responses = known_mean(self.repeats, axis=0).astype(np.float32).__getitem__


def check_size(frame: Sequence[int], cells: int) -> None:
    if max(frame[:2]) > MAX_FRAME_SIDE:
        raise RetinaError(
            f"Frames of {frame[0]}x{frame[1]} are past the limit of {MAX_FRAME_SIDE} a side."
        )
    if cells > MAX_CELLS:
        raise RetinaError(f"{cells:,} cells are past the limit of {MAX_CELLS:,}.")


def write_recording(
    output: Path | str,
    settings: Settings,
    gather: Callable[[], RecordingSource],
    force: bool,
    inputs: Iterable[Path] = (),
) -> Path:
    """Write the store chunk by chunk, skipping the chunks that a cut-off command finished."""

    def fill(draft: StoreDraft) -> RecordingFacts:
        try:
            return _fill(draft, gather())
        except RetinaError as error:
            if not isinstance(error, Unavailable):
                shutil.rmtree(draft.scratch)  # The source must be mended, so nothing can resume.
            raise

    return write_store(output, RECORDING, settings, fill, force=force, inputs=inputs)


def _fill(draft: StoreDraft, source: RecordingSource) -> RecordingFacts:
    import zarr

    trials = source.training + source.test
    borders = np.cumsum([0, *(trial.length for trial in trials)]).tolist()
    frame, response = trials[0].frames(slice(0, 1))[0], trials[0].responses(slice(0, 1))[0]
    check_size(frame.shape, len(response))
    compact = all(trial.frames(slice(0, 1)).dtype.name in ("uint8", "bool") for trial in trials)
    pixel = np.dtype(np.uint8 if compact else np.float32)
    written = sum(file.stat().st_size for file in draft.path.rglob("*") if file.is_file())
    size = borders[-1] * (frame.size * pixel.itemsize + 4 * source.bins_per_frame * len(response))
    require_disk(draft.path, size - written, "Use a larger disk, or smaller frames.")
    whole = draft.whole_pieces()
    responses = _write_rows(
        draft,
        "responses",
        whole,
        [trial.responses for trial in trials],
        [source.bins_per_frame * border for border in borders],
        response.astype(np.float32),
    )
    readers = [trial.frames for trial in trials]
    frames = _write_rows(draft, "frames", whole, readers, borders, frame.astype(pixel))
    clip = borders[len(source.training)]
    timing = _timing(source, frames, responses, clip) if source.check_alignment else {}
    small = {"borders": np.array(borders), "repeats": source.repeats, **source.truth}
    for name, array in small.items():
        if array is not None:
            zarr.create_array(draft.path / name, data=array, overwrite=True)

    ranges = splits.trials_between(borders)
    usable, test = ranges[: len(source.training)], ranges[len(source.training) :]
    if not test:
        usable, test = splits.hold_out(usable, splits.TEST_SHARE)
    training, validation = splits.hold_out(usable, splits.DEFAULT_VALIDATION)
    return RecordingFacts(
        frames=borders[-1],
        frame_shape=frame.shape,
        pixel_type=pixel.name,
        frame_rate=source.frame_rate,
        units=source.units,
        cells=list(source.cells) or [str(cell) for cell in range(len(response))],
        repeats=0 if source.repeats is None else len(source.repeats),
        synthetic=bool(source.truth),
        splits={"train": training, "val": validation, "test": test},
        bins_per_frame=source.bins_per_frame,
        levels=source.levels or _settled_levels(frames, frame.dtype, clip),
        levels_declared=source.levels is not None,
        source_type=frame.dtype.name,
        pixel_um=source.pixel_um,
        notes=source.notes,
        **timing,
    )


def _timing(source: RecordingSource, frames: Rows, responses: Rows, clip: int) -> dict[str, Any]:
    """The facts on how the responses follow the movie, and on the parts that have slipped."""
    sampling = source.frame_rate, source.units
    alignment, slips = measure_alignment_and_slips(frames, responses, clip, *sampling)
    lag = alignment.best_lag() if alignment else None
    if alignment and lag is None and source.refusal_if_no_lag:
        raise RetinaError(source.refusal_if_no_lag)
    duration = alignment.duration if alignment and lag is not None else 0.0
    return {"lag_s": lag, "duration_s": duration, "slips_s": slips}


def _settled_levels(frames: Rows, source_type: np.dtype, training: int) -> Levels:
    """Those of the first `training` frames, with which the test clip after them must agree."""
    levels = usual_levels(*sampled_extent(frames.part(0, training), source_type))
    if training < len(frames):
        of_clip = usual_levels(*sampled_extent(frames.part(training, len(frames)), source_type))
        if max(of_clip.white / levels.white, levels.white / of_clip.white) > OTHER_SCALE:
            raise RetinaError(
                f"The movie's pixels run from {levels}, and the test clip's from {of_clip}. Put "
                "both on one scale or, if they are, give it with --black and --white."
            )
    return levels


def _write_rows(
    draft: StoreDraft,
    name: str,
    whole: set[str],
    readers: list[Reader],
    borders: list[int],
    row: np.ndarray,
) -> Rows:
    """One array, whose rows have the shape and type of `row`."""
    import zarr

    chunk = min(borders[-1], max(1, CHUNK_BYTES // row.nbytes))
    (draft.path / name / "zarr.json").unlink(missing_ok=True)  # It may be torn.
    array = zarr.create_array(
        draft.path / name,
        shape=(borders[-1], *row.shape),
        dtype=row.dtype,
        chunks=(chunk, *row.shape),
        compressors=None,
        config={"write_empty_chunks": True},
    )
    # A chunk's checksum is taken while the next one is written.
    finishing: Future[Any] | None = None
    with progress(f"Writing {name}", borders[-1]) as report, ThreadPoolExecutor(1) as second_core:
        for index, rows in enumerate(spans(borders[-1], chunk)):
            if (piece := f"{name}-{index}") not in whole:
                file = f"{name}/{chunk_name(index, row.ndim)}"
                (draft.path / file).unlink(missing_ok=True)  # zarr would read a torn chunk.
                parts = _across_trials(readers, borders, rows)
                array[rows] = np.concatenate(parts, dtype=row.dtype, casting="unsafe")
                if finishing:
                    finishing.result()
                finishing = second_core.submit(draft.finish_piece, piece, [file])
            report(rows.stop)
    if finishing:
        finishing.result()
    return Rows.open(draft.path / name / "zarr.json")


def _across_trials(readers: list[Reader], borders: list[int], rows: slice) -> list[np.ndarray]:
    first, last = np.searchsorted(borders, [rows.start, rows.stop - 1], "right") - 1
    parts = []
    for trial in range(first, last + 1):
        start, stop = borders[trial : trial + 2]
        parts.append(
            readers[trial](slice(max(rows.start - start, 0), min(rows.stop, stop) - start))
        )
    return parts
