"""Writing one shard of a zarr array, a chunk at a time.

zarr itself would copy the whole shard three times, which takes half as long as simulating it. The
bytes are the same: each chunk with its checksum, and then an index of them with its own.
"""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

# Random floats do not compress, and a lost shard must not pass for dark percepts.
CODEC, FILL = Crc32cCodec(), np.nan
# The index has this for the start and the length of a chunk that lies past the array's end.
ABSENT = np.iinfo(np.uint64).max


def write_shard(path: Path, values: np.ndarray, chunk_rows: int, shard_rows: int) -> None:
    """`values` are float32 rows. Those of an array's last shard may be too few to fill it."""
    index = np.full((shard_rows // chunk_rows, 2), ABSENT, np.uint64)
    encode = _ChunkEncoder((chunk_rows, *values.shape[1:]), "float32", FILL)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for number, start in enumerate(range(0, len(values), chunk_rows)):
            index[number] = file.tell(), file.write(encode(values[start : start + chunk_rows]))
        file.write(_ChunkEncoder(index.shape, "uint64", 0)(index))


class _ChunkEncoder:
    """An array of one chunk in memory, from which zarr's own encoding is taken."""

    def __init__(self, shape: tuple[int, ...], dtype: str, fill: float) -> None:
        self.files: dict[str, Any] = {}
        self.array = zarr.create_array(
            self.files,
            shape=shape,
            chunks=shape,
            dtype=dtype,
            compressors=CODEC,
            fill_value=fill,
            config={"write_empty_chunks": True},  # Looking for an empty one is slow.
        )

    def __call__(self, rows: np.ndarray) -> memoryview:
        self.array[: len(rows)] = rows
        return self.files.pop("c" + "/0" * rows.ndim).as_numpy_array().data
