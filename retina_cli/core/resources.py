"""Refusing a job that cannot fit, before it starts."""

import shutil
from pathlib import Path

import psutil

from retina_cli.core.errors import RetinaError, Unavailable


def require_disk(path: Path, size: float, advice: str) -> None:
    folder = next(
        parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists()
    )
    if size > (free := shutil.disk_usage(folder).free):
        raise Unavailable(
            f"This needs {size / 1e9:,.2f} GB of disk, and {free / 1e9:,.2f} GB is free. {advice}"
        )


def require_memory(size: float, advice: str) -> None:
    if size > (free := psutil.virtual_memory().available):
        raise RetinaError(
            f"This needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {advice}"
        )
