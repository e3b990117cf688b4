"""The single file that `-o` names: written whole or not at all, and never over an input."""

import filecmp
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from retina_cli.core.errors import RetinaError, UsageError, listing
from retina_cli.core.storage.files import digest, locked, mark_as_current
from retina_cli.core.storage.manifests import Store

STANDARD_STREAM = Path("-")


@dataclass(frozen=True)
class Output:
    """Where a result goes. The path `-` is standard output."""

    path: Path
    force: bool = False

    def suffix(self, *allowed: str) -> str:
        """The ending that chooses the format. Standard output gets the first of `allowed`."""
        suffix = allowed[0] if self.path == STANDARD_STREAM else self.path.suffix.lower()
        if suffix not in allowed:
            raise UsageError(f"{self.path} must end in {' or '.join(allowed)}.")
        return suffix

    @contextmanager
    def writing(self, inputs: Iterable[Path] = (), stamp: str = "") -> Iterator["Draft"]:
        """Yield a draft that becomes the output on success.

        Without `force`, an existing file may only be written again as it is. So that a refusal
        comes before the work, a writer either puts a `stamp_for` its request in the file, or
        calls `Draft.compare` as it goes.
        """
        if self.path == STANDARD_STREAM:
            with _standard_output() as draft:
                yield draft
            return
        path = self.path.resolve() if self.path.is_symlink() else self.path
        if path.exists():
            _check_replaceable(path, inputs)
        kept = path if path.exists() and not self.force else None
        if kept and stamp and stamp.encode() not in kept.read_bytes():
            raise _taken(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = Draft(path.with_name(f".{path.stem:.200}.partial{path.suffix}"), kept)
        draft.path.touch()
        with locked(draft.path, path):
            try:
                yield draft
                if path.exists() and filecmp.cmp(draft.path, path, shallow=False):
                    mark_as_current(path)  # Or Make would build it again for ever.
                elif path.exists() and not self.force:
                    raise _taken(path)
                else:
                    draft.path.replace(path)
            finally:
                draft.path.unlink(missing_ok=True)

    def require_free(self, inputs: Iterable[Path] = ()) -> None:
        """For a result that cannot be made twice, and so cannot be compared with what is there."""
        if self.path.exists():
            _check_replaceable(self.path, inputs)
            if not self.force:
                raise _taken(self.path)

    @contextmanager
    def growing(self, inputs: Iterable[Path] = ()) -> Iterator["Draft"]:
        """Yield the file itself, for a live result that others read while it is written."""
        self.require_free(inputs)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if new := not self.path.exists():
            self.path.touch()
        with locked(self.path, self.path):
            try:
                yield Draft(self.path)
            finally:
                if new and self.path.exists() and not self.path.stat().st_size:
                    self.path.unlink()


@dataclass
class Draft:
    path: Path
    kept: Path | None = None
    """The existing output, which the draft must turn out to equal."""
    _compared: int = field(default=0, init=False)

    def compare(self, start: int = 0) -> None:
        """Refuse now if what has been written so far, from byte `start` on, is another result."""
        if self.kept:
            with self.path.open("rb") as ours, self.kept.open("rb") as theirs:
                theirs.seek(ours.seek(max(start, self._compared)))
                if (written := ours.read()) != theirs.read(len(written)):
                    raise _taken(self.kept)
                self._compared = ours.tell()


def stamp_for(*request: object) -> str:
    """A mark for a file's metadata, by which a repeat of this request knows its own result."""
    return f"retina-{digest(list(map(str, request)))}"


def _taken(path: Path) -> RetinaError:
    return RetinaError(f"{path} holds something else. Pass --force to replace it.")


def _check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    if not path.is_file():
        raise RetinaError(f"{path} is a folder or a device. Give -o a file name.")
    if same := [each for each in inputs if each.exists() and each.samefile(path)]:
        raise RetinaError(f"{listing(same, 1)} is an input of this command. Use another -o.")
    if store := Store.holding(path):
        raise RetinaError(f"{path} is part of the {store.kind} {store.path}. Use another -o.")


@contextmanager
def _standard_output() -> Iterator[Draft]:
    """Some formats are finished at their start, so even a pipe gets its bytes from a file."""
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Draft(Path(folder) / "output"))
        sys.stdout.flush()
        with draft.path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
