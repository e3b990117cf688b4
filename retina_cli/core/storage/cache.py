"""The user's cache folder: downloads, and results that are slow to derive.

A derived entry is named by its inputs and by the code that made it, so it is never stale. It is
made again if it is damaged, and the least recently used go when the cache outgrows its bound.
"""

import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from retina_cli.core.errors import Damaged, Unavailable, UsageError, reading
from retina_cli.core.storage.files import digest, mark_as_current

DEFAULT_GIGABYTES = 2.0
PACKAGE = Path(__file__).parents[2]
ENTRY = re.compile(r"[0-9a-f]{16}\.npz")
# What a killed command was writing. After a day, nobody still is.
DRAFT, DRAFT_SECONDS = re.compile(r"draft-[0-9a-f]{16}\S*"), 86_400

Arrays = Mapping[str, np.ndarray]


def cache_root() -> Path:
    return Path(os.environ.get("RETINA_CACHE") or user_cache_path("retina")).expanduser()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"Cannot write to the cache, {cache_root()}: {error.strerror}. "
            "Set RETINA_CACHE to a folder that you can write to."
        ) from error


def cache_folder(name: str) -> Path:
    """A folder in the cache that can be written to."""
    folder = cache_root() / name
    with _writing():
        folder.mkdir(parents=True, exist_ok=True)
        (probe := folder / _draft_name()).touch()
        probe.unlink()
    return folder


def _draft_name() -> str:
    return f"draft-{os.urandom(8).hex()}"


@contextmanager
def temporary_file(suffix: str) -> Iterator[Path]:
    """A name in the cache, which unlike the system's temporary folder is on a real disk."""
    path = cache_folder("unpacked") / (_draft_name() + suffix)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def code_version(sources: Sequence[str], libraries: Sequence[str]) -> list[object]:
    """What names the code that fills an entry. `sources` are files or folders of this package."""
    versions = map(_library_version, ("numpy", *libraries))
    return [sys.version_info[:2], *map(_source_checksum, sources), *versions]


_library_version = cache(version)


@cache
def _source_checksum(source: str) -> list[int]:
    path = PACKAGE / source
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return [zlib.crc32(file.read_bytes()) for file in files]


def cached(kind: str, key: object, make: Callable[[], Arrays]) -> Arrays:
    """The arrays that `make` gives for `key`, made on first use. Safe for racing processes."""
    if (arrays := load_entry(kind, key)) is None:
        cache_folder(kind)  # Fail before the work, if it could not be kept.
        save_entry(kind, key, arrays := make())
    return arrays


def load_entry(kind: str, key: object) -> Arrays | None:
    path = cache_root() / kind / f"{digest(key)}.npz"
    try:
        arrays = load_arrays(path)
    except OSError, Damaged:
        return None
    mark_as_current(path)
    return arrays


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """All of an .npz file. Reading it checks its checksums."""
    with reading(path, "arrays"), path.open("rb") as file:
        return dict(np.load(file))


def save_entry(kind: str, key: object, arrays: Arrays) -> None:
    bound = _bound_in_bytes()
    path = cache_folder(kind) / f"{digest(key)}.npz"
    draft = path.with_stem(_draft_name())
    with _writing():
        try:
            np.savez(draft, allow_pickle=False, **arrays)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    _shrink_to(bound)


def _bound_in_bytes() -> float:
    text = os.environ.get("RETINA_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return float(text) * 1e9
    except ValueError:
        raise UsageError(f"RETINA_CACHE_GB is {text!r}. Give a number, such as 2.") from None


def _shrink_to(bound: float) -> None:
    """Only our own names are ever removed, since RETINA_CACHE may be a folder of the user's."""
    entries = []
    for path in cache_root().glob("*/*"):
        with suppress(OSError):  # Another process may be clearing up too.
            if ENTRY.fullmatch(path.name):
                entries.append((path.stat(), path))
            elif DRAFT.fullmatch(path.name) and time.time() - path.stat().st_mtime > DRAFT_SECONDS:
                path.unlink()
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (bound := bound - status.st_size) < 0:
            with suppress(OSError):
                path.unlink()
