"""The user's cache folder: downloads, compiled kernels, and results that are slow to derive."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path


def cache_folder(name: str) -> Path:
    platform_default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or platform_default)
    folder = Path(os.environ.get("RETINA_CACHE") or user_cache / "retina").expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(value: object) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def cached_file(name: str, key: object, write: Callable[[Path], object], suffix: str) -> Path:
    """The file that `write` makes for `key`, made on first use. Safe for racing processes."""
    path = cache_folder(name) / (digest(key) + suffix)
    if not path.exists():
        draft = path.with_stem(f"draft-{uuid.uuid4().hex}")
        try:
            write(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return path
