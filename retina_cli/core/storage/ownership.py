"""Telling what the product wrote in a store from what the user or the desktop put there."""

import re
from collections.abc import Iterator
from pathlib import Path

from retina_cli.core.errors import Damaged
from retina_cli.core.storage.manifests import Kind, Store

# What only resuming needs. It goes when the store is finished.
SCRATCH = "scratch"
# zarr and `replace_bytes` both write a file under such a name first.
HALF_WRITTEN = re.compile(r".*\.[0-9a-f]{32}\.partial")
LITTER = re.compile(
    r"\._.*|\.DS_Store|\.directory|\.nfs[0-9a-f]{8,}|(eh)?thumbs\.db|desktop\.ini", re.I
)


def entries(folder: Path) -> Iterator[str]:
    """Every file, link and empty folder under `folder`, but for the desktop's litter."""
    for path in sorted(folder.rglob("*")):
        is_leaf = path.is_symlink() or not path.is_dir() or not any(path.iterdir())
        if is_leaf and not (LITTER.fullmatch(path.name) and not path.is_dir()):
            yield path.relative_to(folder).as_posix()


def files_in(folder: Path) -> list[str]:
    """`entries` without the empty folders, which our own writing leaves behind in a draft."""
    paths = ((name, folder / name) for name in entries(folder))
    return [name for name, path in paths if path.is_symlink() or not path.is_dir()]


def users_files(store: Store) -> list[str]:
    """What a finished store holds besides the files that its manifest lists."""
    folders = {parent.as_posix() for name in store.files for parent in Path(name).parents}
    return [
        name
        for name in entries(store.path)
        if not (store.owns(name) or name in folders or HALF_WRITTEN.fullmatch(name))
    ]


def drafted_files(folder: Path, kind: Kind) -> list[str]:
    """What the product has written so far in the draft at `folder`."""
    ours = re.compile(rf"{kind.files}|{kind.manifest}|{SCRATCH}/.*|{HALF_WRITTEN.pattern}")
    return list(filter(ours.fullmatch, files_in(folder)))


def users_files_in_draft(folder: Path, kind: Kind) -> list[str]:
    """The files in a draft that this kind of store does not write."""
    try:
        draft = Store.peek(folder)
    except Damaged:
        draft = Store(folder / kind.manifest, kind.name, {})
    ours = drafted_files(folder, kind)
    # The manifest is written first, so without one the folder is someone else's.
    known = {*ours, draft.manifest_path.name} if draft else {*filter(HALF_WRITTEN.fullmatch, ours)}
    return [name for name in files_in(folder) if name not in known]


def unattached_litter(folder: Path) -> list[Path]:
    """macOS keeps the attributes of NAME in ._NAME. With no NAME, it may be the user's own file."""
    return [path for path in folder.rglob("._?*") if not (path.parent / path.name[2:]).exists()]
