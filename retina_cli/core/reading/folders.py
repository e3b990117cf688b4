"""The pictures and videos under a folder, in the order in which a person numbers them."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import split_key
from retina_cli.core.reading.picture_kinds import READABLE, UNREADABLE
from retina_cli.core.reporting.escapes import one_line
from retina_cli.core.reporting.progress import log

LITTER = {"thumbs.db", "desktop.ini", "__macosx"}


def list_sources(sources: Iterable[Path]) -> list[Path]:
    """The files themselves, and the pictures and videos under each folder."""
    files = []
    for source in sources:
        if source.is_dir():
            files += _pictures_under(source)
        else:
            split_key(source)[0].stat()
            files.append(source)
    return files


def _pictures_under(folder: Path) -> list[Path]:
    found, others = [], []
    for file in _walk(folder, frozenset()):
        suffix = file.suffix.lower()
        if suffix in READABLE:
            found.append(file)
        else:
            name = one_line(str(file.relative_to(folder)))
            others.append(f"{name} ({UNREADABLE[suffix]})" if suffix in UNREADABLE else name)
    # Pictures come first, so that a long list of other files cannot hide them.
    others.sort(key=lambda name: not name.endswith(")"))
    if not found:
        rest = f" It holds {listing(others, 5)}." if others else ""
        raise RetinaError(f"{folder} holds no PNG, JPEG, TIFF, GIF or MP4 file.{rest}")
    if others:
        _say_once(
            f"Left out {len(others)} of the files in {folder}, which cannot be read as pictures: "
            f"{listing(others, 10)}."
        )
    return found


# One command may list a folder several times.
_say_once = cache(log)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    from natsort import natsorted, ns

    if (real := folder.resolve()) in above:
        return  # A link back to a folder that is being read.
    entries = natsorted(
        sorted(folder.iterdir()),
        key=lambda entry: (entry.name if entry.is_dir() else entry.stem, entry.suffix),
        alg=ns.IGNORECASE,
    )
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in LITTER:
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in real.parents:
            yield from _walk(entry, above | {real})
