"""Random stimuli and their percepts, in a sharded zarr group."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import zarr

from retina_cli.core.errors import RetinaError, UsageError, reading, system_failures
from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.resources import require_disk
from retina_cli.core.settings import Seed, Settings
from retina_cli.core.storage.cache import load_arrays
from retina_cli.core.storage.manifests import ZARR_MANIFEST, Checksums, Kind
from retina_cli.core.storage.stores import StoreDraft, write_store
from retina_cli.core.training.cluster import run_tasks
from retina_cli.core.training.devices import choose_device, reuse_freed_memory
from retina_cli.prosthesis.data import shards
from retina_cli.prosthesis.data.patterns import smooth_patterns
from retina_cli.prosthesis.migrations import pairs_from_format_1
from retina_cli.prosthesis.patient.description import Patient, PatientKeys, PatientSource
from retina_cli.prosthesis.patient.simulator import Simulator

DEFAULT_PATH = Path("data/pairs.zarr")
MAX_PAIRS = 10**10
# A chunk is read at once, and a shard is one file with one writer.
CHUNK_BYTES = 4 << 20
CHUNKS_PER_SHARD = 16
CHUNKS_PER_BUFFER = 32
MOST_VALIDATION_CHUNKS = 4
ARRAYS = ("stimulus", "percept")
TABLES = "scratch/tables.npz"

PAIRS = Kind(
    name="pairs",
    hint="Make one with `retina gen-pairs`.",
    manifest=ZARR_MANIFEST,
    files=r"(stimulus|percept)/(zarr\.json|c(/\d+)+)",
    work=r"scratch/\d+\.json",
    migrations={1: pairs_from_format_1},
    disposable=True,
)


StimulusKind = Literal["mixed", "independent"]


class PairsSettings(Settings):
    n: int
    resolution: int
    seed: Seed
    patient: PatientKeys
    stimuli: StimulusKind


class PairsFacts(Settings):
    electrodes: list[str]
    patient_file: str | None = None


class PairArrays(NamedTuple):
    stimuli: np.ndarray
    """(N, electrodes)"""
    percepts: np.ndarray
    """(N, H, W)"""


@system_failures()
def generate_pairs(
    output: Path | str = DEFAULT_PATH,
    n: int = 250_000,
    patient: PatientSource = "paper",
    resolution: int = 28,
    seed: int = 0,
    *,
    stimuli: str = "mixed",
    force: bool = False,
    scheduler: str | None = None,
    device: str = "auto",
) -> Path:
    """Simulate random stimuli and store them with their percepts, or resume doing so.

    Arguments:
        output: The store to write, which plain `zarr.open` can read.
        n: How many pairs.
        patient: A `Patient`, a patient file, or "paper".
        resolution: Pixels along each side of a percept.
        seed: The same seed gives the same pairs, on any number of workers.
        stimuli: "independent" draws each electrode's current on its own, as the paper does.
            "mixed" makes every second stimulus a smooth pattern, which is more like a picture.
        force: Replace a store that was made with other settings.
        scheduler: The address of a Dask scheduler whose workers do the work.
        device: "auto", "cpu" or "cuda".

    Example:
        >>> path = generate_pairs("pairs.zarr", n=100, resolution=9)
        >>> zarr.open(path)["percept"].shape
        (100, 9, 9)
    """
    patient = Patient.load(patient)
    request = {"n": n, "resolution": resolution, "seed": seed, "patient": patient.as_keys()}
    settings = PairsSettings.parse(request | {"stimuli": stimuli}, error=UsageError)
    if not 1 <= (n := settings.n) <= MAX_PAIRS:
        raise UsageError(f"--n {n:,} is outside the limits of 1 to {MAX_PAIRS:,}.")
    if not scheduler and device != "auto":
        choose_device(device)
    simulator = Simulator(patient, resolution := settings.resolution)
    shape = patient.stimulus_shape
    row_bytes = _row_bytes(patient, resolution)
    chunk, shard = _rows_per_chunk_and_shard(patient, resolution, n)

    def fill(draft: StoreDraft) -> PairsFacts:
        whole = draft.whole_pieces()
        done = {int(piece) for piece in whole if piece.isdigit()}
        require_disk(draft.path, (n - len(done) * shard) * row_bytes, "Lower --n or --resolution.")
        # Every worker and every resumed run uses these very numbers, whatever its own cache holds.
        if "tables" not in whole:
            np.savez(draft.path / TABLES, allow_pickle=False, **simulator.model.tables)
            draft.finish_piece("tables", [TABLES])
        for name, row in {"stimulus": shape, "percept": (resolution, resolution)}.items():
            (draft.path / name / "zarr.json").unlink(missing_ok=True)  # It may be torn.
            zarr.create_array(
                draft.path / name,
                shape=(n, *row),
                dtype="float32",
                chunks=(chunk, *row),
                shards=(shard, *row),
                compressors=shards.CODEC,
                fill_value=shards.FILL,
            )
        missing = (index for index in range(-(-n // shard)) if index not in done)
        tasks = (
            partial(_write_shard, draft.path, index, chunk, shard, device) for index in missing
        )
        with progress("Simulating pairs", n) as report:
            results = run_tasks(tasks, scheduler, draft.path, backlog=2)
            for count, written in enumerate(results, len(done) + 1):
                draft.files |= written
                report(min(n, count * shard))
        return PairsFacts(electrodes=simulator.electrodes, patient_file=patient.file)

    return write_store(output, PAIRS, settings, fill, force=force)


def draw_stimuli(
    simulator: Simulator,
    count: int,
    random: np.random.Generator,
    kind: StimulusKind = "independent",
) -> np.ndarray:
    """Independent stimuli have uniform amplitudes, and a uniform share of active electrodes."""
    patient, limits, alive = simulator.patient, simulator.patient.limits, simulator.layout.alive
    low, high = limits.amplitude
    amplitudes = low + (high - low) * random.random((count, len(alive)), np.float32)
    most = min(1.0, (limits.max_active or len(alive)) / alive.sum())
    share = most * random.random((count, 1), np.float32)
    stimuli = np.where((random.random(amplitudes.shape, np.float32) < share) & alive, amplitudes, 0)
    if kind == "mixed":
        # A pattern is one of brightness, so an electrode's current goes with its threshold.
        currents = (high or low) * alive * patient.thresholds / patient.thresholds[alive].max()
        patterns = smooth_patterns(simulator.layout.microns, count // 2, random)
        stimuli[1::2] = (patterns * currents.astype(np.float32)).clip(low, high)
    if patient.pulsed:
        timing = [random.uniform(*ends, stimuli.shape) for ends in limits.timing.values()]
        stimuli = np.stack([stimuli, *timing], axis=2)
    if limits in (Patient.load("paper").limits, Patient().limits):
        return stimuli.astype(np.float32)  # Spares the usual patients the import of torch.
    import torch

    from retina_cli.prosthesis.patient.limits import Limits

    return Limits(patient)(torch.from_numpy(stimuli).float()).numpy()


def _row_bytes(patient: Patient, resolution: int) -> int:
    return 4 * (math.prod(patient.stimulus_shape) + resolution**2)


def _rows_per_chunk_and_shard(patient: Patient, resolution: int, n: int) -> tuple[int, int]:
    chunk = min(n, 1 << (CHUNK_BYTES // _row_bytes(patient, resolution)).bit_length() - 1)
    return chunk, chunk * min(CHUNKS_PER_SHARD, -(-n // chunk))


@lru_cache(maxsize=1)
def _simulator(tables: Path, patient: Patient, resolution: int, device: str, n: int) -> Simulator:
    simulator = Simulator(patient, resolution)
    simulator.model.tables = load_arrays(tables)
    simulator.choose_device(device, n)
    return simulator


def _write_shard(folder: Path, index: int, chunk: int, shard: int, device: str) -> Checksums:
    if (draft := StoreDraft.peek(folder)) is None:
        raise RetinaError(f"A worker cannot see {folder}. All workers must mount it at that path.")
    settings = draft.settings_as(PairsSettings)
    patient = Patient(**settings.patient)
    simulator = _simulator(folder / TABLES, patient, settings.resolution, device, settings.n)
    reuse_freed_memory()
    random = np.random.default_rng([settings.seed, index])
    count = min(shard, settings.n - index * shard)
    stimuli = draw_stimuli(simulator, count, random, settings.stimuli)
    files = []
    for name, values in zip(ARRAYS, (stimuli, simulator(stimuli)), strict=True):
        files.append(f"{name}/c/{index}" + "/0" * (values.ndim - 1))
        shards.write_shard(folder / files[-1], values, chunk, shard)
    return draft.finish_piece(str(index), files)


class Pairs:
    """A finished store, streamed in bounded memory. Its last pairs are kept for validation."""

    def __init__(self, path: Path | str) -> None:
        self.store = PAIRS.open(path)
        self.path, settings = self.store.path, self.store.settings_as(PairsSettings)
        self.patient, self.resolution = Patient(**settings.patient), settings.resolution
        self.count = settings.n
        self.patient.file = self.store.facts_as(PairsFacts).patient_file
        for name in ARRAYS:
            self.store.verified(f"{name}/zarr.json")
        self._arrays = [zarr.open_array(self.path / name, mode="r") for name in ARRAYS]
        self._chunk = self._arrays[0].chunks[0]
        held_out = min(max(2, self.count // 10), MOST_VALIDATION_CHUNKS * self._chunk)
        self.training_count = self.count - held_out

    def read(self, rows: slice) -> PairArrays:
        with reading(self.path, "pairs"):
            return PairArrays(*(np.asarray(array[rows]) for array in self._arrays))

    def validation(self) -> PairArrays:
        return self.read(slice(self.training_count, self.count))

    def in_order(self, most: int | None = None) -> Iterator[PairArrays]:
        count = min(most or self.training_count, self.training_count)
        return map(self.read, spans(count, self._chunk * CHUNKS_PER_SHARD))

    def steps_per_epoch(self, batch_size: int) -> int:
        full, rest = divmod(self.training_count, self._buffer_rows(batch_size))
        return max(1, full * (self._buffer_rows(batch_size) // batch_size) + rest // batch_size)

    def _buffer_rows(self, batch_size: int) -> int:
        return max(CHUNKS_PER_BUFFER, -(-batch_size // self._chunk)) * self._chunk

    def batches(self, batch_size: int, seed: int, epoch: int, skip: int) -> Iterator[PairArrays]:
        """Shuffle the chunks, then the rows within a buffer of chunks: random rows read slowly."""
        batch_size = min(batch_size, self.training_count)
        full = self.training_count // self._chunk
        order = (
            np.append(np.random.default_rng([seed, epoch]).permutation(full), full) * self._chunk
        )
        rows = self._buffer_rows(batch_size)
        first_buffer, skip = divmod(skip, rows // batch_size)
        for number, starts in enumerate(spans(len(order), rows // self._chunk)):
            if number < first_buffer:
                continue
            parts = [
                self.read(slice(start, min(start + self._chunk, self.training_count)))
                for start in order[starts].tolist()
            ]
            stimuli, percepts = map(np.concatenate, zip(*parts, strict=True))
            shuffled = np.random.default_rng([seed, epoch, number + 1]).permutation(len(stimuli))
            for start in range(skip * batch_size, len(shuffled) - batch_size + 1, batch_size):
                chosen = shuffled[start : start + batch_size]
                yield PairArrays(stimuli[chosen], percepts[chosen])
            skip = 0
