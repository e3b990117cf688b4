"""Random stimuli and their percepts, in a sharded zarr group."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from retina_cli.core.errors import RetinaError, UsageError, reading
from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.progress import progress
from retina_cli.core.resources import require_disk
from retina_cli.core.storage.outputs import replace_bytes
from retina_cli.core.storage.stores import Checksums, Store, checksums, write_store
from retina_cli.core.training.cluster import run_tasks
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.simulator import Simulator
from retina_cli.prosthesis.phosphenes.axon_map.geometry import geometry_file, read_geometry

DEFAULT_PATH = Path("data/pairs.zarr")
MAX_PAIRS = 10**10
CHUNK_BYTES = 4 << 20
CHUNKS_PER_SHARD = 16
CHUNKS_PER_BUFFER = 32
MOST_VALIDATION_CHUNKS = 4

Batch = tuple[np.ndarray, np.ndarray]


def generate_pairs(
    output: Path | str = DEFAULT_PATH,
    n: int = 250_000,
    patient: Patient | str | Path = "paper",
    resolution: int = 28,
    seed: int = 0,
    *,
    force: bool = False,
    scheduler: str | None = None,
    device: str = "auto",
) -> Path:
    """Write `n` pairs, or resume writing them. Only the settings decide the content."""
    if not 1 <= n <= MAX_PAIRS:
        raise UsageError(f"--n {n:,} is outside the limits of 1 to {MAX_PAIRS:,}.")
    simulator = Simulator(patient, resolution)
    electrodes = len(simulator.layout)
    row_bytes = 4 * (electrodes + resolution**2)
    chunk = min(n, 1 << (CHUNK_BYTES // row_bytes).bit_length() - 1)
    shard = chunk * min(CHUNKS_PER_SHARD, -(-n // chunk))

    def fill(draft: Store) -> None:
        receipts = {int(path.stem): path for path in draft.scratch.glob("*.json")}
        for receipt in receipts.values():
            draft.files |= json.loads(receipt.read_bytes())
        done = set(receipts) - {int(name.split("/")[2]) for name in draft.damaged()}
        require_disk(draft.path, (n - len(done) * shard) * row_bytes, "Lower --n or --resolution.")
        # Every worker and every resumed run uses these very numbers, whatever its own cache holds.
        if not (geometry := draft.scratch / "geometry.npz").exists():
            replace_bytes(geometry, geometry_file(simulator.patient, resolution).read_bytes())
        for name, row in {"stimulus": (electrodes,), "percept": (resolution, resolution)}.items():
            if not (draft.path / name / "zarr.json").exists():
                zarr.create_array(
                    draft.path / name,
                    shape=(n, *row),
                    dtype="float32",
                    chunks=(chunk, *row),
                    shards=(shard, *row),
                    compressors=Crc32cCodec(),  # Random floats do not compress.
                    fill_value=np.nan,  # A lost shard must not pass for a dark percept.
                )
        missing = (index for index in range(-(-n // shard)) if index not in done)
        tasks = (partial(_write_shard, draft.path, index, device) for index in missing)
        with progress("Simulating pairs", n) as report:
            results = run_tasks(tasks, scheduler, draft.path, backlog=2)
            for count, written in enumerate(results, len(done) + 1):
                draft.files |= written
                report(min(n, count * shard))
        draft.facts = {"electrodes": simulator.electrodes}

    patient_keys = simulator.patient.model_dump(mode="json")
    settings = {"n": n, "resolution": resolution, "seed": seed, "patient": patient_keys}
    return write_store(output, "pairs", settings, fill, force).path


def draw_stimuli(simulator: Simulator, count: int, random: np.random.Generator) -> np.ndarray:
    """Uniform amplitudes. Each stimulus has its own share of active electrodes, also uniform."""
    patient, alive = simulator.patient, simulator.layout.alive
    low, high = patient.amplitude
    amplitudes = low + (high - low) * random.random((count, len(alive)), np.float32)
    most = min(1.0, (patient.max_active or len(alive)) / alive.sum())
    share = most * random.random((count, 1), np.float32)
    stimuli = np.where((random.random(amplitudes.shape, np.float32) < share) & alive, amplitudes, 0)
    if patient.amplitude == (-3, 3) and not (
        patient.max_total or patient.max_active or patient.levels
    ):
        return stimuli.astype(np.float32)  # Spares the paper's patient the import of torch.
    import torch

    from retina_cli.prosthesis.patient.limits import Limits

    return Limits(patient)(torch.from_numpy(stimuli).float()).numpy()


@lru_cache(maxsize=1)
def _simulator(geometry: Path, patient: Patient, resolution: int, device: str) -> Simulator:
    simulator = Simulator(patient, resolution, device)
    simulator.geometry = read_geometry(geometry)
    return simulator


def _write_shard(folder: Path, index: int, device: str) -> Checksums:
    if (draft := Store.peek(folder)) is None:
        raise RetinaError(f"A worker cannot see {folder}. All workers must mount it at that path.")
    settings = draft.settings
    simulator = _simulator(
        draft.scratch / "geometry.npz",
        Patient(**settings["patient"]),
        settings["resolution"],
        device,
    )
    stimulus, percept = _arrays(folder, "r+")
    size = stimulus.shards[0]
    rows = slice(index * size, min((index + 1) * size, settings["n"]))
    random = np.random.default_rng([settings["seed"], index])
    stimulus[rows] = stimuli = draw_stimuli(simulator, rows.stop - rows.start, random)
    percept[rows] = simulator(stimuli)
    written = checksums(folder, [f"stimulus/c/{index}/0", f"percept/c/{index}/0/0"])
    replace_bytes(draft.scratch / f"{index}.json", json.dumps(written).encode())
    return written


def _arrays(folder: Path, mode: Any) -> list[Any]:
    # Looking for empty chunks would cost more than simulating them.
    with zarr.config.set({"array.write_empty_chunks": True}):
        return [zarr.open_array(folder / name, mode=mode) for name in ("stimulus", "percept")]


class Pairs:
    """A finished store, streamed in bounded memory. Its last pairs are kept for validation."""

    def __init__(self, path: Path | str) -> None:
        self.store = Store.open(path, "pairs", "Make one with `retina gen-pairs`.")
        self.patient = Patient(**self.store.settings["patient"])
        self.resolution: int = self.store.settings["resolution"]
        self.count: int = self.store.settings["n"]
        self._stimulus, self._percept = _arrays(Path(path), "r")
        self._chunk: int = self._stimulus.chunks[0]
        held_out = min(max(2, self.count // 10), MOST_VALIDATION_CHUNKS * self._chunk)
        self.training_count = self.count - held_out

    def read(self, rows: slice) -> Batch:
        with reading(self.store.path, "pairs"):
            return self._stimulus[rows], self._percept[rows]

    def validation(self) -> Batch:
        return self.read(slice(self.training_count, self.count))

    def in_order(self, most: int | None = None) -> Iterator[Batch]:
        count = min(most or self.training_count, self.training_count)
        return map(self.read, spans(count, self._chunk * CHUNKS_PER_SHARD))

    def steps_per_epoch(self, batch_size: int) -> int:
        full, rest = divmod(self.training_count, self._buffer_rows(batch_size))
        return max(1, full * (self._buffer_rows(batch_size) // batch_size) + rest // batch_size)

    def _buffer_rows(self, batch_size: int) -> int:
        return max(CHUNKS_PER_BUFFER, -(-batch_size // self._chunk)) * self._chunk

    def batches(self, batch_size: int, seed: int, epoch: int, skip: int) -> Iterator[Batch]:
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
                yield stimuli[chosen], percepts[chosen]
            skip = 0
