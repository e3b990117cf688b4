"""The recording store: one timeline of frames and responses, cut into trials and splits."""

from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from retina_cli.core.errors import RetinaError, reading, system_failures, unknown
from retina_cli.core.settings import Positive, Settings
from retina_cli.core.storage.files import digest, locked
from retina_cli.core.storage.manifests import ZARR_MANIFEST, Kind, as_path
from retina_cli.ganglion.data import splits
from retina_cli.ganglion.data.rows import Rows
from retina_cli.ganglion.data.splits import Ranges

DEFAULT_PATH = Path("data/recording.zarr")
RECORDING = Kind(
    name="recording",
    hint="Make one with `retina synth`, `retina import` or `retina download rgc9`.",
    manifest=ZARR_MANIFEST,
    files=r"(frames|responses|borders|repeats|true_\w+)/(zarr\.json|c(/\d+)+)",
    work=r"scratch/\w+-\d+\.json",
)


class RecordingFacts(Settings):
    frames: int
    frame_shape: tuple[int, ...]
    pixel_type: str
    frame_rate: Positive
    units: Literal["counts", "rates"]
    cells: list[str]
    repeats: int
    synthetic: bool
    splits: dict[str, Ranges]

    @model_validator(mode="after")
    def _splits_lie_in_the_recording(self) -> Self:
        ranges = [each for split in self.splits.values() for each in split]
        if set(self.splits) != set(splits.NAMES) or not all(
            len(each) == 2 and 0 <= each[0] <= each[1] <= self.frames for each in ranges
        ):
            raise ValueError("splits do not lie within the frames.")
        return self


class RecordingIdentity(Settings):
    """All that makes two recordings the same. Equal numbers at another rate are another one."""

    content: str
    frame_rate: float
    units: str
    cells: str
    """A digest of their names."""


class Recording:
    """A stored recording, whose `frames` (T, H, W) and `responses` (T, cells) are read on demand.

    `cells` names the cells, `frame_rate` is in Hz, and `units` is "counts" or "rates". `splits`
    lists the [start, stop) of the frames for "train", "val" and "test".

    Arguments:
        path: A store that `import_recording`, `import_spikes` or `synthesize` made.

    Example:
        >>> from retina_cli import synthesize
        >>> recording = Recording(synthesize("small.zarr", cells=2, frames=500, height=8, width=8))
        >>> recording.frames[0:10:2].shape, recording.splits["val"]
        ((5, 8, 8), [[400, 500]])
    """

    @system_failures()
    def __init__(self, path: "Path | str | Recording") -> None:
        self.store = RECORDING.open(as_path(path))
        self.path, self.facts = self.store.path, self.store.facts_as(RecordingFacts)
        self.frames = Rows.open(self.store.verified("frames/zarr.json"))
        self.responses = Rows.open(self.store.verified("responses/zarr.json"))
        self.frame_rate, self.units = self.facts.frame_rate, self.facts.units
        self.cells, self.splits = self.facts.cells, self.facts.splits
        self.synthetic = self.facts.synthetic

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.resolve().name.removesuffix(".zarr") + " (synthetic)" * self.synthetic

    @cached_property
    def identity(self) -> RecordingIdentity:
        return RecordingIdentity(
            content=self.store.content,
            frame_rate=self.frame_rate,
            units=self.units,
            cells=digest(self.cells),
        )

    @property
    def split_identity(self) -> str:
        return digest(self.splits)

    def array(self, name: str) -> np.ndarray:
        """All of one of the store's arrays, such as "borders" or "true_fields"."""
        import zarr

        files = {
            key: value for key, value in self.store.files.items() if key.startswith(name + "/")
        }
        if not files:
            known = {key.partition("/")[0] for key in self.store.files}
            raise RetinaError(f"{self.path}: " + unknown("array", name, sorted(known)))
        self.store.check(True, files)
        with reading(self.path / name, "an array"):
            return np.asarray(zarr.open_array(self.path / name, mode="r")[:])

    @cached_property
    def repeats(self) -> np.ndarray | None:
        """(repeats, T, cells): each response to the test clip, if it was shown several times."""
        return self.array("repeats") if self.facts.repeats else None

    def trials(self) -> list[Rows]:
        """The frames of each trial."""
        borders = self.array("borders").tolist()
        return [self.frames.part(*trial) for trial in splits.trials_between(borders)]


def split_recording(
    path: Path | str, validation: float = splits.DEFAULT_VALIDATION, by: str = "auto"
) -> Path:
    """Divide the frames outside the test split anew between training and validation."""
    Recording(path)
    with locked(Path(path), Path(path)):
        recording = Recording(path)
        old, borders = recording.splits, recording.array("borders").tolist()
        usable = splits.joined(old["train"], old["val"], borders)
        new = old | dict(
            zip(("train", "val"), splits.hold_out(usable, validation, by), strict=True)
        )
        if new != old:
            recording.store.facts["splits"] = new
            recording.store.save()
    return Path(path)
