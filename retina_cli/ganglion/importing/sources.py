"""Naming what is imported by its content, so that a changed file counts as another setting."""

import hashlib
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import ArraySource, blocks, split_key
from retina_cli.core.reading.kinds import array_format
from retina_cli.core.storage.files import checksum, digest
from retina_cli.ganglion.importing.responses import open_responses


def describe_sources(
    frame_times: ArraySource | None = None, /, **sources: ArraySource | None
) -> dict[str, str]:
    """A line for each source that is given. A file that holds several is read once.

    `frame_times` may choose which series of an NWB file is the stimulus.
    """
    checksum_of = cache(checksum)
    described = {}
    for name, source in sources.items():
        if isinstance(source, str | Path):
            path, key = split_key(source)
            parts = [checksum_of(file) for file in _files_behind(source, name, frame_times)]
            words = [f"{len(parts)} files {digest(parts)}"] * bool(parts)
            if path.is_file():
                words.insert(0, "{} bytes, CRC {:08x}".format(*checksum_of(path)))
            described[name] = ", ".join([*words, key] if key else words)
        elif source is not None:
            array, crc = open_responses(source, name), 0
            for rows in blocks(len(array), int(np.prod(array.shape[1:]))):
                crc = zlib.crc32(array[rows].data, crc)
            described[name] = f"CRC {crc:08x}, {array.dtype} {array.shape}"
    return described


def _files_behind(source: str | Path, name: str, frame_times: ArraySource | None) -> list[Path]:
    """Those that a folder holds, or that an HDF5 or NWB file points to."""
    from retina_cli.core.reading.movies import source_files
    from retina_cli.ganglion.importing.formats import is_nwb, nwb, suite2p

    if (path := split_key(source)[0]).is_dir():
        return suite2p.source_files(path) if suite2p.is_suite2p(path) else source_files(path)
    if array_format(path) != "hdf5":
        return []
    from retina_cli.core.reading.hdf5 import linked_files

    files = linked_files(path)
    if is_nwb(source) and name.endswith("stimulus"):
        files += nwb.external_files(source, frame_times if name == "stimulus" else None)
    return files


def digest_of_times(cells: list[str], times: Iterable[np.ndarray]) -> str:
    content = hashlib.sha256(repr(cells).encode())
    for part in times:
        content.update(np.ascontiguousarray(part).data)
    return content.hexdigest()[:16]
