"""The recording store: one timeline of frames and responses, cut into trials and splits."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError, Unavailable
from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.resources import require_disk
from retina_cli.core.storage.cache import digest
from retina_cli.core.storage.outputs import locked
from retina_cli.core.storage.stores import Store, write_store
from retina_cli.ganglion.data import splits

DEFAULT_PATH = Path("data/recording.zarr")
HINT = "Make one with `retina synth`, `retina import` or `retina download rgc9`."
MAX_FRAME_SIDE = 1024
MAX_CELLS = 10_000
CHUNK_BYTES = 1 << 25

Reader = Callable[[slice], np.ndarray]


@dataclass
class Trial:
    """Unbroken frames (T, H, W) and responses (T, cells), read a slice at a time."""

    length: int
    frames: Reader
    responses: Reader


@dataclass
class Material:
    """What goes into a store."""

    training: list[Trial]
    frame_rate: float
    units: str
    """'counts' in each frame, or 'rates' in Hz."""
    test: list[Trial] = field(default_factory=list)
    repeats: np.ndarray | None = None
    """(repeats, T, cells) for a single test trial."""
    cells: Sequence[str] = ()
    truth: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What made a synthetic retina."""


def check_size(frame: Sequence[int], cells: int) -> None:
    if max(frame) > MAX_FRAME_SIDE:
        raise RetinaError(
            f"Frames of {frame[0]}x{frame[1]} are past the limit of {MAX_FRAME_SIDE} a side."
        )
    if cells > MAX_CELLS:
        raise RetinaError(f"{cells:,} cells are past the limit of {MAX_CELLS:,}.")


def write_recording(
    output: Path | str, settings: dict[str, Any], gather: Callable[[], Material], force: bool
) -> Path:
    """Write the store chunk by chunk, skipping the chunks that a cut-off command finished."""

    def fill(draft: Store) -> None:
        try:
            _fill(draft, gather())
        except RetinaError as error:
            if not isinstance(error, Unavailable):
                # The source must be mended, so there is nothing to resume.
                for array in ("frames", "responses"):
                    shutil.rmtree(draft.path / array, ignore_errors=True)
            raise

    return write_store(output, "recording", settings, fill, force).path


def _fill(draft: Store, material: Material) -> None:
    import zarr

    trials = material.training + material.test
    borders = np.cumsum([0, *(trial.length for trial in trials)]).tolist()
    frame, response = trials[0].frames(slice(0, 1))[0], trials[0].responses(slice(0, 1))[0]
    check_size(frame.shape, len(response))
    compact = all(trial.frames(slice(0, 1)).dtype.name in ("uint8", "bool") for trial in trials)
    pixel = np.dtype(np.uint8 if compact else np.float32)
    written = sum(file.stat().st_size for file in draft.path.rglob("*") if file.is_file())
    size = borders[-1] * (frame.size * pixel.itemsize + 4 * len(response))
    require_disk(draft.path, size - written, "Use a larger disk, or smaller frames.")
    _write_rows(
        draft.path / "responses",
        [t.responses for t in trials],
        borders,
        response.shape,
        np.dtype("f4"),
    )
    _write_rows(draft.path / "frames", [t.frames for t in trials], borders, frame.shape, pixel)
    small = {"borders": np.array(borders), "repeats": material.repeats, **material.truth}
    for name, array in small.items():
        if array is not None:
            zarr.create_array(draft.path / name, data=array, overwrite=True)

    ranges = splits.trials_between(borders)
    usable, test = ranges[: len(material.training)], ranges[len(material.training) :]
    if not test:
        usable, test = splits.hold_out(usable, splits.TEST_SHARE)
    training, validation = splits.hold_out(usable, splits.DEFAULT_VALIDATION)
    draft.facts = {
        "frames": borders[-1],
        "frame_shape": list(frame.shape),
        "pixel_type": pixel.name,
        "frame_rate": material.frame_rate,
        "units": material.units,
        "cells": list(material.cells) or [str(cell) for cell in range(len(response))],
        "repeats": 0 if material.repeats is None else len(material.repeats),
        "synthetic": bool(material.truth),
        "splits": {"train": training, "val": validation, "test": test},
    }


def _write_rows(
    path: Path, readers: list[Reader], borders: list[int], row: tuple[int, ...], dtype: np.dtype
) -> None:
    import zarr

    chunk = min(borders[-1], max(1, CHUNK_BYTES // (int(np.prod(row)) * dtype.itemsize)))
    array = (
        zarr.open_group(path.parent)
        .require_array(
            path.name,
            shape=(borders[-1], *row),
            dtype=dtype,
            chunks=(chunk, *row),
            compressors=None,
        )
        .with_config({"write_empty_chunks": True})
    )
    with progress(f"Writing {path.name}", borders[-1]) as report:
        for index, rows in enumerate(spans(borders[-1], chunk)):
            if not _chunk_file(path, index, len(row)).exists():
                first, last = np.searchsorted(borders, [rows.start, rows.stop - 1], "right") - 1
                parts = [
                    readers[n](
                        slice(
                            max(rows.start, borders[n]) - borders[n],
                            min(rows.stop, borders[n + 1]) - borders[n],
                        )
                    )
                    for n in range(first, last + 1)
                ]
                array[rows] = np.concatenate(parts, dtype=dtype, casting="unsafe")
            report(rows.stop)


def _chunk_file(array: Path, index: int, row_dimensions: int) -> Path:
    return array.joinpath("c", str(index), *"0" * row_dimensions)


class Rows:
    """An uncompressed zarr array, read by seeking: zarr itself would load a whole chunk."""

    def __init__(self, path: Path, start: int = 0, stop: int | None = None) -> None:
        metadata = json.loads((path / "zarr.json").read_bytes())
        self.path, self.start, self.dtype = path, start, np.dtype(metadata["data_type"])
        self.shape = ((stop or metadata["shape"][0]) - start, *metadata["shape"][1:])
        self._chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        return self.gather([start], max(0, stop - start))[0]

    def gather(self, starts: Sequence[int], length: int) -> np.ndarray:
        """(len(starts), length, ...): that many rows from each start."""
        out = np.empty((len(starts), length, *self.shape[1:]), self.dtype)
        for start, rest in zip(starts, out, strict=True):
            start += self.start
            while len(rest):
                index, offset = divmod(start, self._chunk)
                part, rest = rest[: self._chunk - offset], rest[self._chunk - offset :]
                with _chunk_file(self.path, index, len(self.shape) - 1).open("rb") as file:
                    file.seek(offset * part[0].nbytes)
                    if file.readinto(part.data) != part.nbytes:
                        raise RetinaError(f"{file.name} is cut off. Make the store again.")
                start += len(part)
        return out


class Recording:
    """A finished store. `frames` and `responses` are read from disk as they are sliced."""

    def __init__(self, path: Path | str) -> None:
        self.store = Store.open(path, "recording", HINT)
        self.path, facts = self.store.path, self.store.facts
        self.frames, self.responses = Rows(self.path / "frames"), Rows(self.path / "responses")
        self.frame_rate: float = facts["frame_rate"]
        self.cells: list[str] = facts["cells"]
        self.units: str = facts["units"]
        self.synthetic: bool = facts["synthetic"]
        self.splits: dict[str, splits.Ranges] = facts["splits"]

    @property
    def name(self) -> str:
        return self.path.resolve().name.removesuffix(".zarr") + " (synthetic)" * self.synthetic

    @property
    def split_identity(self) -> str:
        return digest(self.splits)

    def array(self, name: str) -> np.ndarray:
        import zarr

        return np.asarray(zarr.open_array(self.path / name, mode="r")[:])

    @cached_property
    def repeats(self) -> np.ndarray | None:
        return self.array("repeats") if self.store.facts["repeats"] else None

    def trials(self) -> list[Rows]:
        return [
            self.movie(*trial) for trial in splits.trials_between(self.array("borders").tolist())
        ]

    def movie(self, start: int, stop: int) -> Rows:
        return Rows(self.frames.path, start, stop)


def split_recording(
    path: Path | str, validation: float = splits.DEFAULT_VALIDATION, by: str = "auto"
) -> Path:
    """Divide the frames outside the test split anew between training and validation."""
    Recording(path)
    with locked(Path(path), Path(path)):
        recording = Recording(path)
        old = dict(recording.splits)
        usable = splits.joined(old["train"], old["val"], recording.array("borders").tolist())
        recording.splits["train"], recording.splits["val"] = splits.hold_out(usable, validation, by)
        if recording.splits != old:
            recording.store.save()
    return Path(path)
