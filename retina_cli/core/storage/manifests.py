"""A store is a folder that the product wrote: pairs, a recording, a run or a sweep.

Its manifest says what made it, and lists every file's size and checksum. This module reads and
writes the part that all kinds share. Each kind has schemas of its own for `settings` and `facts`.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from retina_cli.core.errors import Damaged, RetinaError, UsageError, listing, reading
from retina_cli.core.storage.files import checksum, digest, replace_bytes
from retina_cli.core.storage.migrations import FORMAT, Migration, Section, migrate

if TYPE_CHECKING:
    from retina_cli.core.settings import Settings

Checksums = dict[str, list[int]]

# The manifest's keys, in order, and the JSON type of each.
KEYS = {
    "kind": str,
    "settings": dict,
    "facts": dict,
    "command": str,
    "versions": dict,
    "files": dict,
    "complete": bool,
    "format": int,
}
# A zarr group keeps the manifest among its attributes.
ZARR_MANIFEST, PLAIN_MANIFEST = "zarr.json", "settings.json"

_delegated_command: ContextVar[str] = ContextVar("command", default="")


def command_line() -> str:
    """The command that a manifest written now would record."""
    return _delegated_command.get() or shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])


@contextmanager
def on_behalf_of(command: str) -> Iterator[None]:
    token = _delegated_command.set(command)
    try:
        yield
    finally:
        _delegated_command.reset(token)


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"A path is needed, not {value!r:.60}.")
    return Path(value)


def draft_of(path: Path) -> Path:
    path = path.resolve()
    return path.parent / (path.name + ".partial")


@dataclass
class Store:
    """A folder and its manifest. `settings` decide the content, and `facts` follow from them."""

    manifest_path: Path
    kind: str
    settings: Section
    facts: Section = field(default_factory=dict)
    command: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    files: Checksums = field(default_factory=dict)
    complete: bool = False
    format: int = FORMAT
    """The format on disk, also after the manifest has been migrated in memory."""

    @classmethod
    def peek(cls, path: Path) -> Self | None:
        """The store at `path`, finished or not, or None if the product did not write `path`."""
        for file in (path / ZARR_MANIFEST, path / PLAIN_MANIFEST):
            if file.is_file():
                with reading(file, "a manifest"):
                    document = json.loads(file.read_bytes())
                    if manifest := document.get("attributes", document).get("retina"):
                        return cls(file, **_checked(manifest, path))
        return None

    @classmethod
    def open(cls, path: Path | str, kind: str | None = None, hint: str = "") -> Self:
        """The finished, whole store at `path`. `hint` says how to make one."""
        store = cls.peek(path := as_path(path))
        if (store and not store.complete) or (not store and cls.peek(draft_of(path))):
            raise RetinaError(f"{path} is unfinished. Repeat the command that was writing it.")
        if store is None:
            problem = f"is not a retina {kind or 'store'}" if path.exists() else "does not exist"
            raise RetinaError(f"{path} {problem}. {hint}".strip())
        if kind and store.kind != kind:
            raise RetinaError(f"{path} is a {store.kind} store, not a {kind} store. {hint}".strip())
        store.check()
        return store

    @classmethod
    def holding(cls, file: Path) -> Self | None:
        """The store that `file` is a part of."""
        file = file.resolve()
        for folder in file.parents:
            try:
                store = cls.peek(folder)
            except RetinaError, OSError:
                continue  # Other programs also write a settings.json.
            if store and store.owns(file.relative_to(folder).as_posix()):
                return store
        return None

    @property
    def path(self) -> Path:
        return self.manifest_path.parent

    @property
    def content(self) -> str:
        """A name for the files' content, which survives moving and copying."""
        return digest(self.files)

    def owns(self, name: str) -> bool:
        return name in self.files or name == self.manifest_path.name

    def settings_as[Schema: "Settings"](self, schema: type[Schema]) -> Schema:
        return schema.parse(self.settings, f"{self.manifest_path} is damaged", Damaged)

    def facts_as[Schema: "Settings"](self, schema: type[Schema]) -> Schema:
        return schema.parse(self.facts, f"{self.manifest_path} is damaged", Damaged)

    def save(self) -> None:
        self.format = FORMAT
        document: Section = {"retina": {key: getattr(self, key) for key in KEYS}}
        if self.manifest_path.name == ZARR_MANIFEST:
            document = {"zarr_format": 3, "node_type": "group", "attributes": document}
        replace_bytes(self.manifest_path, json.dumps(document, indent=1).encode())

    def damaged(self, verify: bool = False, files: Checksums | None = None) -> list[str]:
        """The files that are gone or have another size or, with `verify`, other content."""
        return [
            name
            for name, expected in (self.files if files is None else files).items()
            if not (self.path / name).is_file()
            or (self.path / name).stat().st_size != expected[0]
            or (verify and checksum(self.path / name) != expected)
        ]

    def check(self, verify: bool = False, files: Checksums | None = None) -> None:
        if damaged := self.damaged(verify, files):
            raise Damaged(
                f"{self.path} is damaged: {listing(damaged, 3)} missing or changed. "
                "Restore it, or make it again with --force."
            )

    def verified(self, name: str) -> Path:
        """The path of one of the store's files, after checking its content."""
        if name not in self.files:
            raise Damaged(f"{self.manifest_path} is damaged: it lists no {name}.")
        self.check(True, {name: self.files[name]})
        return self.path / name


def _checked(manifest: Section, path: Path) -> Section:
    if isinstance(number := manifest.get("format"), int) and number > FORMAT:
        raise RetinaError(
            f"{path} has format {number}, and this retina reads up to {FORMAT}. Upgrade retina."
        )
    for key, kind in KEYS.items():
        if not isinstance(manifest.get(key), kind):
            raise ValueError(f"{key} is missing or damaged")
    files = {name: [int(size), int(crc)] for name, (size, crc) in manifest["files"].items()}
    return {key: manifest[key] for key in KEYS} | {"files": files}


@dataclass(frozen=True)
class Kind:
    """One kind of store. The patterns match the whole of a file's path within it."""

    name: str
    hint: str
    """How to make one."""
    manifest: str
    files: str
    """Every file that this kind writes. Any other in an unfinished store is the user's."""
    work: str
    """The files that a repeat would resume from. A draft with none of them is empty."""
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    disposable: bool = False
    """Whether its settings give back every byte, so that damage is mended without asking."""
    small: bool = False
    """Whether it is quick to read whole, so that a repeated command checks its checksums."""

    def open(self, path: Path | str) -> Store:
        return self.migrated(Store.open(path, self.name, self.hint))

    def migrated(self, store: Store) -> Store:
        if store.format == FORMAT:
            return store
        store = replace(store, settings=deepcopy(store.settings), facts=deepcopy(store.facts))
        with reading(store.manifest_path, f"a manifest of format {store.format}"):
            migrate(store.settings, store.facts, store.format, self.migrations)
        return store
