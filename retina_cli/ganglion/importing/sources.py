"""Naming what is imported by its content, so that a changed file counts as another setting."""

import zlib
from functools import cache
from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import ArraySource, open_array, spans, split_key
from retina_cli.core.storage.files import checksum

VALUES_AT_ONCE = 1 << 22


def describe_sources(**sources: ArraySource | None) -> dict[str, str]:
    """A line for each source that is given. A file that holds several is read once."""
    checksum_of = cache(checksum)
    described = {}
    for name, source in sources.items():
        if isinstance(source, str | Path):
            path, key = split_key(source)
            size, crc = checksum_of(path)
            described[name] = f"{size} bytes, CRC {crc:08x}" + (f", {key}" if key else "")
        elif source is not None:
            array, crc = open_array(source, name), 0
            for rows in spans(len(array), VALUES_AT_ONCE // int(np.prod(array.shape[1:]))):
                crc = zlib.crc32(array[rows].data, crc)
            described[name] = f"CRC {crc:08x}, {array.dtype} {array.shape}"
    return described
