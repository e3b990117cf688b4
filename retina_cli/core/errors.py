"""Failures that a user can act on. The command line prints them without a traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class RetinaError(Exception):
    """An expected failure, whose message names the cause and the way out.

    Arguments:
        args: The message.

    Example:
        >>> from retina_cli import Patient
        >>> try:
        ...     Patient(rho=300)
        ... except RetinaError as error:
        ...     print(error)
        Unknown setting 'rho'. Did you mean 'rho_um'?
    """

    exit_code = 1


class UsageError(RetinaError):
    """Options that make no sense, whatever the files hold."""

    exit_code = 2


class Unavailable(RetinaError):
    """The request is sound, but the disk or the output is taken. A repeat may succeed."""


class Damaged(RetinaError):
    """A file does not hold what its kind must. A fresh copy may."""


def flag(option: str) -> str:
    """How the command line spells a Python argument."""
    return "--" + option.removeprefix("start_").replace("_", "-")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one that is."""
    names = {candidate.lower(): candidate for candidate in known}
    if near := get_close_matches(name.lower(), names, n=1):
        return f"Unknown {what} {name!r}. Did you mean {names[near[0]]!r}?"
    return f"Unknown {what} {name!r}. Choose from: {listing(names.values())}."


def listing(names: Iterable[object], most: int = 24) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise RetinaError(
            f"This needs {listing(missing)}. In the retina checkout, run: pip install '.[{extra}]'"
        )


@contextmanager
def reading(path: object, form: str) -> Iterator[None]:
    """Name the file when a library fails to parse it. Parsers raise every kind of exception."""
    try:
        yield
    except RetinaError, FileNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise  # A full disk is no fault of the file.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Damaged(f"Cannot read {path} as {form}: {reason}") from error


@contextmanager
def system_failures() -> Iterator[None]:
    """Raise a missing file, a full disk or a lack of memory as a `RetinaError`.

    It decorates every public function, and surrounds every command.
    """
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has what it wanted, and the command line ends quietly.
    except OSError as error:
        place = f"{error.filename!s:.300}: " if error.filename else ""
        raise RetinaError(f"{place}{error.strerror or error}.") from error
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or " memory" in str(error)):
            raise
        raise RetinaError("Out of memory. Use a smaller batch, model or input.") from error
