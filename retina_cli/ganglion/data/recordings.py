"""The recording store: one timeline of frames and responses, cut into trials and splits."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from retina_cli.core.errors import RetinaError, reading, system_failures, unknown
from retina_cli.core.settings import Positive, Settings
from retina_cli.core.storage.files import digest, locked
from retina_cli.core.storage.manifests import ZARR_MANIFEST, Kind, as_path
from retina_cli.ganglion.data import splits
from retina_cli.ganglion.data.levels import Extent, Levels, usual_levels
from retina_cli.ganglion.data.rows import Rows
from retina_cli.ganglion.data.splits import Ranges

DEFAULT_PATH = Path("data/recording.zarr")
PIXELS_FOR_LEVELS = 1 << 23
RECORDING = Kind(
    name="recording",
    hint="Make one with `retina synth`, `retina import` or `retina download rgc9`.",
    manifest=ZARR_MANIFEST,
    files=r"(frames|responses|borders|repeats|true_\w+)/(zarr\.json|c(/\d+)+)",
    work=r"scratch/\w+-\d+\.json",
)

Units = Literal["counts", "rates", "trace"]


class RecordingFacts(Settings):
    frames: int
    frame_shape: tuple[int, ...]
    pixel_type: str
    frame_rate: Positive
    units: Units
    cells: list[str]
    repeats: int
    synthetic: bool
    splits: dict[str, Ranges]
    bins_per_frame: int = Field(1, ge=1)
    levels: Levels | None = None
    """Black and white. Format 1 did not store them."""
    levels_declared: bool = False
    """Whether the user or the file gave them, and not just the values of the pixels."""
    source_type: str | None = None
    """The type of the pixels that were imported."""
    pixel_um: Positive | None = None
    lag_s: float | None = None
    """By how much the responses follow the movie, where the import could tell."""
    duration_s: float = 0.0
    """How long the response at that lag lasts."""
    slips_s: dict[str, float] = Field(default_factory=dict)
    """By how much later than at the start they do so, in the parts where that clearly differs."""
    notes: list[str] = Field(default_factory=list)
    """What the import made of its sources."""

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
    bins_per_frame: int = 1
    levels: Levels | None = None
    pixel_um: float | None = None


class Recording:
    """A stored recording, whose `frames` (T, H, W) and `responses` (T, cells) are read on demand.

    Colour frames are (T, H, W, channels). There are `bins_per_frame` responses to each frame, and
    NaN is one that is not known. `cells` names the cells, `frame_rate` is in Hz, and `units` is
    "counts", "rates" or "trace". `splits` lists the [start, stop) of the frames for "train", "val"
    and "test".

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
        self.synthetic, self.bins_per_frame = self.facts.synthetic, self.facts.bins_per_frame
        # Models step through bins, and see a frame once in each of its own.
        self.frames_by_bin = self.frames.repeated(self.bins_per_frame)
        self.bin_rate = self.frame_rate * self.bins_per_frame
        self.bin_splits = {
            name: [[self.bins_per_frame * frame for frame in each] for each in ranges]
            for name, ranges in self.splits.items()
        }

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.resolve().name.removesuffix(".zarr") + " (synthetic)" * self.synthetic

    @property
    def response_label(self) -> str:
        """What a response is, for an axis or a summary."""
        counts = "spikes per frame" if self.bins_per_frame == 1 else "spikes per bin"
        return {"counts": counts, "rates": "Hz", "trace": "trace"}[self.units]

    @cached_property
    def identity(self) -> RecordingIdentity:
        return RecordingIdentity(
            content=self.store.content,
            frame_rate=self.frame_rate,
            units=self.units,
            cells=digest(self.cells),
            bins_per_frame=self.bins_per_frame,
            levels=self.facts.levels,
            pixel_um=self.facts.pixel_um,
        )

    @cached_property
    def levels(self) -> Levels:
        """The values of black and white."""
        return self.facts.levels or usual_levels(*self.extent)

    @cached_property
    def extent(self) -> Extent:
        return sampled_extent(self.frames, np.dtype(self.facts.source_type or self.frames.dtype))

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


def distinct_names(recordings: Sequence[Recording]) -> list[str]:
    """Their names, with the folder before any that several have."""
    counts = Counter(recording.name for recording in recordings)
    return [
        each.name if counts[each.name] == 1 else str(each.path.parent / each.name)
        for each in recordings
    ]


def sampled_extent(frames: Rows, source_type: np.dtype) -> Extent:
    """From an even sample of the frames."""
    count = max(16, PIXELS_FOR_LEVELS // int(np.prod(frames.shape[1:])))
    run = min(len(frames), -(-count // 256))
    sample = frames.gather(
        np.unique(np.linspace(0, len(frames) - run, count // run).astype(int)), run
    )
    return Extent(source_type, float(sample.min()), float(sample.max()), float(sample.mean()))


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
