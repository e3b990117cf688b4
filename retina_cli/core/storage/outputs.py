"""Writing single files: whole or not at all, one writer at a time, never over a user's own."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retina_cli.core.errors import RetinaError, Unavailable
from retina_cli.core.storage.cache import cache_folder


@contextmanager
def locked(path: Path, output: Path) -> Iterator[None]:
    """Hold an existing file or folder. The system frees it when its holder dies."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = os.path.samestat(os.fstat(descriptor), path.stat())
        except (BlockingIOError, FileNotFoundError):
            ours = False
        if not ours:
            raise Unavailable(f"Another command is writing {output}. Wait, or use another -o.")
        yield
    finally:
        os.close(descriptor)


def replace_bytes(path: Path, content: bytes) -> None:
    """Rewrite a file inside one of our folders, so that a kill leaves the old or the new one."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _receipt(path: Path) -> Path:
    """An empty file in the cache, named by the content, whose presence says that we wrote it."""
    with path.open("rb") as file:
        return cache_folder("written") / hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def output_file(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a draft that becomes `path` on success. An equal file is left untouched."""
    if path.exists() and not path.is_file():
        raise RetinaError(f"{path} is a folder or a device. Give -o a file name.")
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.partial{path.suffix}")
    draft.touch()
    with locked(draft, path):
        try:
            yield draft
            receipt = _receipt(draft)
            previous = _receipt(path) if path.exists() else None
            if previous not in (None, receipt):
                if previous and not previous.exists():
                    raise RetinaError(
                        f"{path} exists, and retina has no record of writing it. "
                        "Remove it yourself, or use another -o."
                    )
                if not force:
                    raise RetinaError(f"{path} holds another result. Pass --force to replace it.")
            receipt.touch()
            if previous != receipt:
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
