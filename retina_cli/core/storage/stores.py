"""Folders that the product writes: pairs, recordings, runs and sweeps.

Each is built in `NAME.partial` and renamed when whole, so that `NAME` exists only when it is
finished. Its manifest says what made it, and lists every file's size and checksum.
"""

import json
import shlex
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from retina_cli import __version__
from retina_cli.core.errors import RetinaError, listing, reading
from retina_cli.core.storage.cache import digest
from retina_cli.core.storage.outputs import locked, replace_bytes

FORMAT = 1
ZARR_KINDS = ("pairs", "recording")
LIBRARIES = ("numpy", "numba", "torch", "zarr", "pulse2percept", "FrEIA", "ncps")
DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}

Checksums = dict[str, list[int]]


@dataclass
class Store:
    """A folder and its manifest. `settings` decide the content; `facts` follow from them."""

    path: Path
    kind: str
    settings: dict[str, Any]
    facts: dict[str, Any] = field(default_factory=dict)
    command: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    files: Checksums = field(default_factory=dict)
    complete: bool = False
    format: int = FORMAT

    @classmethod
    def peek(cls, path: Path) -> Self | None:
        """The store at `path`, finished or not, or None if the product did not write `path`."""
        for name in ("zarr.json", "settings.json"):
            if (path / name).is_file():
                with reading(path / name, "a manifest"):
                    document = json.loads((path / name).read_bytes())
                    if manifest := document.get("attributes", document).get("retina"):
                        if manifest["format"] > FORMAT:
                            raise RetinaError(
                                f"{path} has format {manifest['format']}, and this retina reads "
                                f"up to {FORMAT}. Upgrade retina."
                            )
                        return cls(path, **manifest)
        return None

    @classmethod
    def open(cls, path: Path | str, kind: str | None = None, hint: str = "") -> Self:
        """The finished, whole store at `path`. `hint` says how to make one."""
        path = Path(path)
        store = cls.peek(path)
        if (store and not store.complete) or (not store and cls.peek(draft_of(path))):
            raise RetinaError(f"{path} is unfinished. Repeat the command that was writing it.")
        if store is None:
            problem = f"is not a retina {kind or 'store'}" if path.exists() else "does not exist"
            raise RetinaError(f"{path} {problem}. {hint}".strip())
        if kind and store.kind != kind:
            raise RetinaError(f"{path} is a {store.kind} store, not a {kind} store. {hint}".strip())
        store.check()
        return store

    @property
    def identity(self) -> str:
        """A name for the content, which survives moving and copying."""
        return digest(self.files)

    @property
    def manifest_path(self) -> Path:
        return self.path / ("zarr.json" if self.kind in ZARR_KINDS else "settings.json")

    @property
    def scratch(self) -> Path:
        """A folder for what only resuming needs. It goes when the store is finished."""
        (self.path / "scratch").mkdir(exist_ok=True)
        return self.path / "scratch"

    def save(self) -> None:
        document: dict[str, Any] = {"retina": asdict(self)}
        del document["retina"]["path"]
        if self.kind in ZARR_KINDS:
            document = {"zarr_format": 3, "node_type": "group", "attributes": document}
        replace_bytes(self.manifest_path, json.dumps(document, indent=1).encode())

    def damaged(self, verify: bool = False) -> list[str]:
        """The files that are gone or have another size or, with `verify`, other content."""
        return [
            name
            for name, expected in self.files.items()
            if not (self.path / name).is_file()
            or (self.path / name).stat().st_size != expected[0]
            or (verify and checksum(self.path / name) != expected)
        ]

    def check(self, verify: bool = False) -> None:
        if damaged := self.damaged(verify):
            raise RetinaError(
                f"{self.path} is damaged: {listing(damaged, 3)} missing or changed. "
                "Restore it, or make it again with --force."
            )

    def unlisted(self) -> list[str]:
        return sorted(
            str(file.relative_to(self.path))
            for file in self.path.rglob("*")
            if file.is_file()
            and file != self.manifest_path
            and file.name not in DESKTOP_LITTER
            and file.suffix != ".partial"
            and str(file.relative_to(self.path)) not in self.files
        )


def checksum(path: Path) -> list[int]:
    """A file's size and CRC-32."""
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return [size, crc]


def checksums(folder: Path, names: Iterable[str]) -> Checksums:
    return {name: checksum(folder / name) for name in names}


def draft_of(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(path.name + ".partial")


def write_store(
    path: Path | str,
    kind: str,
    settings: dict[str, Any],
    fill: Callable[[Store], object],
    force: bool = False,
) -> Store:
    """Have `fill` write or resume a store, unless `path` already holds it.

    An older store at `path` stays until the new one is whole.
    """
    path, draft_path = Path(path), draft_of(Path(path))
    settings = json.loads(json.dumps(settings))
    if _is_finished(path, kind, settings, force) and not draft_path.exists():
        return Store.open(path)
    draft_path.mkdir(parents=True, exist_ok=True)
    with locked(draft_path, path):
        try:
            if _is_finished(path, kind, settings, force):
                _discard_if_empty(draft_path)
                return Store.open(path)
            draft = _start_or_resume(draft_path, kind, settings, force)
            if not draft.complete:
                fill(draft)
                _seal(draft)
            _is_finished(path, kind, settings, force)  # Files may have been added meanwhile.
        except RetinaError:
            _discard_if_empty(draft_path)
            raise
        _publish(draft, path.resolve())
    return Store.open(path)


def _is_finished(path: Path, kind: str, settings: dict[str, Any], force: bool) -> bool:
    """Whether `path` holds this very store. Raises if it holds what must not be replaced."""
    old = Store.peek(path)
    if old is None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise RetinaError(f"{path} exists, and retina did not write it. Use another -o.")
        return False
    same = (old.kind, old.settings) == (kind, settings)
    if same and not (force and old.damaged(verify=True)):
        return True
    if not force:
        raise RetinaError(_conflict(old, settings))
    if foreign := old.unlisted():
        raise RetinaError(
            f"{path} holds files that retina did not write ({listing(foreign, 3)}). "
            "Move them out, or use another -o."
        )
    return False


def _conflict(old: Store, settings: dict[str, Any]) -> str:
    return (
        f"{old.path} was made with other settings "
        f"({listing(_differences(old.settings, settings), 3)}). "
        "Pass --force to replace it, or use another -o."
    )


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterable[str]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(before, after)
        elif before != after:
            yield f"{key} was {before!s:.30}, is now {after!s:.30}"


def _start_or_resume(path: Path, kind: str, settings: dict[str, Any], force: bool) -> Store:
    from importlib.metadata import version

    if draft := Store.peek(path):
        if (draft.kind, draft.settings) == (kind, settings):
            return draft
        if not force:
            raise RetinaError(_conflict(draft, settings))
        for entry in path.iterdir():
            if entry != draft.manifest_path:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        draft.manifest_path.unlink()
    elif any(entry.suffix != ".partial" for entry in path.iterdir()):
        raise RetinaError(f"{path} is in the way, and retina did not write it. Use another -o.")
    draft = Store(path, kind, settings, command=shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]))
    draft.versions = {"retina": __version__} | {name: version(name) for name in LIBRARIES}
    draft.save()
    return draft


def _discard_if_empty(path: Path) -> None:
    """Leave no draft behind that holds no work."""
    draft = Store.peek(path)
    if not any(path.iterdir()) or (draft and not draft.unlisted() and not draft.files):
        shutil.rmtree(path)


def _seal(draft: Store) -> None:
    for leftover in list(draft.path.rglob("*.partial")):
        if leftover.is_file():
            leftover.unlink()
    names = [name for name in draft.unlisted() if not name.startswith("scratch/")]
    draft.files = dict(sorted((draft.files | checksums(draft.path, names)).items()))
    draft.complete = True
    draft.save()


def _publish(draft: Store, path: Path) -> None:
    shutil.rmtree(draft.scratch)
    if path.exists():
        path.rename(draft.scratch / "replaced")
        shutil.rmtree(draft.scratch)
    draft.path.rename(path)
