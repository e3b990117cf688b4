"""Refusing a job that cannot fit, before it starts."""

import resource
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
    free, (limit, _) = psutil.virtual_memory().available, resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY:  # As `ulimit -v` or a cluster sets it.
        free = min(free, max(limit - psutil.Process().memory_info().vms, 0))
    if size > free:
        raise RetinaError(
            f"This needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {advice}"
        )
