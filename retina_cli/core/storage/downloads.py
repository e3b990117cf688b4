"""Downloads into the cache that resume after a break, and are checked before they count."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import requests

from retina_cli.core.errors import Damaged, RetinaError
from retina_cli.core.reporting.progress import log, progress
from retina_cli.core.resources import require_disk
from retina_cli.core.storage.cache import cache_folder, cache_root
from retina_cli.core.storage.files import locked

TIMEOUT_SECONDS = 20


def download[Content](
    name: str, folders: Sequence[str], read: Callable[[Path], Content]
) -> Content:
    """What `read` makes of the file `name`, from the first URL folder that serves it.

    If `read` finds the file damaged, as when a resumed download was spliced from two versions, it
    is fetched once more from its first byte. RETINA_MIRROR replaces the folders.
    """
    try:
        return read(path := _fetch(name, folders))
    except Damaged:
        log(f"{name} is damaged, and is being fetched again.")
        path.unlink()
    try:
        return read(_fetch(name, folders))
    except Damaged as error:
        path.unlink()
        raise RetinaError(f"The server sends a damaged {name}. {error}") from error


def _fetch(name: str, folders: Sequence[str]) -> Path:
    if (path := cache_root() / "downloads" / name).exists():
        return path
    draft = cache_folder("downloads") / f"{name}.partial"
    draft.touch()
    with locked(draft, path):
        for folder in [mirror] if (mirror := os.environ.get("RETINA_MIRROR")) else folders:
            url = f"{folder.rstrip('/')}/{name}"
            try:
                _continue_download(url, draft)
            except requests.HTTPError as error:
                failure = f"{url} answers {getattr(error.response, 'status_code', error)}"
            except requests.RequestException as error:
                failure = f"{url} is unreachable or broke off ({type(error).__name__})"
            else:
                return draft.replace(path)
    raise RetinaError(f"{failure}. Repeat the command to resume, or give a local copy with --from.")


def _continue_download(url: str, draft: Path) -> None:
    have = draft.stat().st_size
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable and have:
            return  # The break came after the last byte.
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            have = 0
        remaining = int(response.headers.get("Content-Length", 0))
        require_disk(draft, remaining, "Free some, or point RETINA_CACHE at a larger disk.")
        with (
            draft.open("ab" if have else "wb") as file,
            progress(f"Downloading {url}", have + remaining if remaining else None) as report,
        ):
            for block in response.iter_content(1 << 16):
                file.write(block)
                report(file.tell())
