"""Small operations on files: locking, replacing in one step, and naming by content."""

import errno
import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retina_cli.core.errors import Unavailable

# Some cluster file systems are mounted without locks. Writing unlocked beats not writing.
NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def locked(path: Path, output: Path) -> Iterator[None]:
    """Hold an existing file or folder. The system frees it when its holder dies."""
    # NFS locks a file only through a descriptor that may write, and a folder has no such thing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = os.path.samestat(os.fstat(descriptor), path.stat())
        except BlockingIOError, PermissionError, FileNotFoundError:
            ours = False
        except OSError as error:
            if not (ours := error.errno in NO_LOCKS_HERE):
                raise
        if not ours:
            raise Unavailable(f"Another command is writing {output}. Wait, or use another -o.")
        yield
    finally:
        os.close(descriptor)


def replace_bytes(path: Path, content: bytes) -> None:
    """Rewrite a file inside one of our folders, so that a kill leaves the old or the new one."""
    draft = path.with_name(f"{path.name}.{os.urandom(16).hex()}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def mark_as_current(path: Path) -> None:
    """Give a file or folder the present time, if it is ours to change."""
    with suppress(OSError):
        os.utime(path)


def checksum(path: Path) -> list[int]:
    """A file's size and CRC-32."""
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return [size, crc]


def digest(value: object) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
