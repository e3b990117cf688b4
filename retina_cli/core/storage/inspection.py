"""What a store is, what made it and whether it is whole, as one flat record."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.manifests import Store, draft_of

MOST_LISTED = 6


def describe(path: Path, verify: bool = False) -> Record:
    store = Store.peek(path) or Store.peek(draft_of(path)) or Store.open(path)
    problem = None
    try:
        Store.open(path).check(verify)
    except RetinaError as error:
        problem = str(error)
    record = {
        "path": str(path),
        "kind": store.kind,
        "format": store.format,
        "complete": problem is None,
        "verified": verify and problem is None,
        "problem": problem,
        "bytes": sum(size for size, _ in store.files.values()),
        "command": store.command,
    }
    return record | dict(_flatten(store.facts | store.settings | {"versions": store.versions}))


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from _flatten({str(at): each for at, each in enumerate(value)}, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield (
                prefix + key,
                " ".join(map(str, value)) if len(value) <= MOST_LISTED else f"{len(value)} entries",
            )
        else:
            yield prefix + key, value
