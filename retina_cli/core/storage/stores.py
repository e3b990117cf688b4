"""Writing a store, for every command that makes a folder.

It is built in `NAME.partial` and renamed when whole, so that `NAME` exists only when it is
finished. An older store at `NAME` stays until then.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from retina_cli import __version__
from retina_cli.core.errors import Damaged, RetinaError, Unavailable, UsageError, listing
from retina_cli.core.settings import Settings
from retina_cli.core.storage import ownership
from retina_cli.core.storage.files import checksum, locked, mark_as_current, replace_bytes
from retina_cli.core.storage.manifests import Checksums, Kind, Store, command_line, draft_of
from retina_cli.core.storage.migrations import Section
from retina_cli.core.storage.outputs import STANDARD_STREAM

LIBRARIES = ("numpy", "numba", "torch", "zarr", "pulse2percept", "FrEIA", "ncps")


class StoreDraft(Store):
    """An unfinished store. Large ones are written in pieces, and a repeat skips the whole ones."""

    @property
    def scratch(self) -> Path:
        (folder := self.path / ownership.SCRATCH).mkdir(exist_ok=True)
        return folder

    def finish_piece(self, piece: str, names: Iterable[str]) -> Checksums:
        """Note that the files `names` are written. Any process may call this."""
        written = {name: checksum(self.path / name) for name in names}
        replace_bytes(self.scratch / f"{piece}.json", json.dumps(written).encode())
        self.files |= written
        return written

    def whole_pieces(self) -> set[str]:
        """Those that were finished and are still whole. A power cut can tear what looked done."""
        whole = set()
        for note in self.scratch.glob("*.json"):
            with suppress(ValueError):
                if not self.damaged(True, written := json.loads(note.read_bytes())):
                    self.files |= written
                    whole.add(note.stem)
        return whole


def write_store(
    path: Path | str,
    kind: Kind,
    settings: Settings,
    fill: Callable[[StoreDraft], Settings],
    *,
    force: bool = False,
    inputs: Iterable[Path] = (),
    outdated: Callable[[Store], bool] = lambda store: False,
) -> Path:
    """Have `fill` write or resume a store and return its facts, unless `path` already holds it.

    `outdated` says whether a finished store of the same settings must be made again all the same.
    """
    request = _Request(Path(path), kind, settings, force)
    path, draft_path = request.path, draft_of(request.path)
    _check_destination(path, inputs)
    if (old := request.finished()) and not outdated(old):
        # Make looks at the folder's time, or at its manifest's.
        mark_as_current(old.manifest_path)
        mark_as_current(path)
        return path
    request.check_replaceable()
    draft_path.mkdir(parents=True, exist_ok=True)
    with locked(draft_path, path):
        try:
            if not old and request.finished():
                _remove_if_empty(draft_path, kind)  # Another command got there first.
                return path
            draft = request.start_or_resume(draft_path)
            if not draft.complete:
                _seal(draft, kind, fill(draft))
            request.finished()  # The user may have put something at `path` meanwhile.
            request.check_replaceable()
        except BaseException:
            _remove_if_empty(draft_path, kind)
            raise
        _publish(draft, path.resolve())
    return path


def check_output(path: Path, force: bool) -> None:
    """The refusals that need no settings, for a command whose settings are slow to work out."""
    _check_destination(path, ())
    if (old := _occupant(path)) and force:
        _check_all_ours(old)


def remove_store(path: Path, kind: Kind) -> None:
    """Remove a store or a draft, whole or not, unless the user has put something in it."""
    if path.exists():
        ours = ownership.drafted_files(path, kind)
        if names := [name for name in ownership.files_in(path) if name not in ours]:
            raise _not_ours(path, names)
        shutil.rmtree(path)


def differences(store: Store, kind: Kind, settings: Settings) -> list[str]:
    """How the request that made `store` differs from this one. Empty if they are the same."""
    if store.kind != kind.name:
        return [f"it is a {store.kind} store"]
    old = store.settings
    with suppress(RetinaError):
        old = (store := kind.migrated(store)).settings
        # The schema gives a default to whatever was added to it since the store was made.
        old = store.settings_as(type(settings)).model_dump(mode="json")
    return list(_changes(old, settings.model_dump(mode="json")))


def _changes(old: Section, new: Section) -> Iterator[str]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after)
        elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            for was, now in zip(before, after, strict=True):
                yield from _changes({key: was}, {key: now})
        elif before != after:
            yield f"{key} was {before!s:.30}, is now {after!s:.30}"


def conflict(path: Path, changes: list[str]) -> RetinaError:
    return RetinaError(
        f"{path} was made with other settings ({listing(changes, 3)}). "
        "Pass --force to replace it, or use another -o."
    )


@dataclass
class _Request:
    path: Path
    kind: Kind
    settings: Settings
    force: bool

    def finished(self) -> Store | None:
        """This very store, if `path` holds it whole. Raises if it holds what needs `force`."""
        if (old := _occupant(self.path)) is None:
            return None
        if changes := differences(old, self.kind, self.settings):
            if not self.force:
                raise conflict(self.path, changes)
            return None
        if not (self.force or self.kind.disposable):
            old.check(verify=self.kind.small)
        return None if old.damaged(verify=self.force) or not old.complete else old

    def check_replaceable(self) -> None:
        if old := _occupant(self.path):
            _check_all_ours(old)

    def start_or_resume(self, folder: Path) -> StoreDraft:
        kind = self.kind
        try:
            draft = StoreDraft.peek(folder)
        except Damaged:
            draft = None  # Torn by a power cut, so nothing says what its files were made for.
        changes = differences(draft, kind, self.settings) if draft else []
        if draft and not changes and draft.complete and not draft.damaged(verify=True):
            return draft
        if draft is None or changes:
            if changes and not self.force and _holds_work(folder, kind):
                raise conflict(folder, changes)
            if names := ownership.users_files_in_draft(folder, kind):
                raise _not_ours(folder, names)
            _empty(folder)
        draft = StoreDraft(
            folder / kind.manifest,
            kind.name,
            self.settings.model_dump(mode="json"),
            command=command_line(),
            versions={"retina": __version__} | {name: version(name) for name in LIBRARIES},
        )
        draft.save()
        return draft


def _check_destination(path: Path, inputs: Iterable[Path]) -> None:
    if path == STANDARD_STREAM:
        raise UsageError("This command makes a folder, which cannot go to standard output.")
    for each in inputs:
        if each.resolve().is_relative_to(path.resolve()):
            raise RetinaError(
                f"{each} is an input of this command, and {path} would replace it. Use another -o."
            )
        if path.resolve().is_relative_to(each.resolve()) and Store.peek(each):
            raise RetinaError(f"{path} would lie inside the store {each}. Use another -o.")


def _occupant(path: Path) -> Store | None:
    """The store at `path`, or None if the place is free."""
    try:
        store = Store.peek(path)
    except Damaged as error:
        raise RetinaError(f"{error}. Remove {path} yourself, or use another -o.") from error
    if store is None and path.exists() and (not path.is_dir() or any(ownership.entries(path))):
        raise RetinaError(f"{path} exists, and retina did not write it. Use another -o.")
    return store


def _check_all_ours(store: Store) -> None:
    if names := ownership.users_files(store):
        raise _not_ours(store.path, names)


def _not_ours(path: Path, names: list[str]) -> Unavailable:
    return Unavailable(
        f"{path} holds files that retina did not write ({listing(names, 3)}). "
        "Move them out, or use another -o."
    )


def _holds_work(folder: Path, kind: Kind) -> bool:
    """Whether anything would be lost with this draft, be it our progress or a user's file."""
    return bool(ownership.users_files_in_draft(folder, kind)) or any(
        re.fullmatch(kind.work, name) for name in ownership.entries(folder)
    )


def _remove_if_empty(folder: Path, kind: Kind) -> None:
    if not _holds_work(folder, kind):
        _empty(folder)
        folder.rmdir()


def _empty(folder: Path) -> None:
    """Empty a draft that holds nothing of the user's. The manifest goes last, so that what a kill
    leaves behind is still known to be ours."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.suffix == ".json"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)


def _seal(draft: StoreDraft, kind: Kind, facts: Settings) -> None:
    for name in ownership.drafted_files(draft.path, kind):
        if ownership.HALF_WRITTEN.fullmatch(name):
            (draft.path / name).unlink()
        elif name.startswith(f"{ownership.SCRATCH}/"):
            draft.files.pop(name, None)
        elif not draft.owns(name):
            draft.files[name] = checksum(draft.path / name)
    draft.files = dict(sorted(draft.files.items()))
    draft.facts, draft.complete = facts.model_dump(mode="json"), True
    draft.save()


def _publish(draft: StoreDraft, path: Path) -> None:
    shutil.rmtree(draft.scratch)
    if path.exists():
        for file in ownership.unattached_litter(path):
            (place := draft.path / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
            file.rename(place)
        path.rename(draft.scratch / "replaced")
        shutil.rmtree(draft.scratch)
    draft.path.rename(path)
    mark_as_current(path)
