"""Flat records of measurements, as JSON Lines."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from retina_cli.core.errors import RetinaError

Record = dict[str, Any]


def to_json(record: Record) -> str:
    """Strict JSON: a score that does not exist is null."""
    return json.dumps(
        {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in record.items()
        }
    )


def parse_records(lines: Iterable[str], source: object) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict) or any(isinstance(v, dict | list) for v in record.values()):
            raise RetinaError(
                f"{source}, line {number}: not a flat JSON record. "
                "Pass what `retina eval` prints without --table."
            )
        yield record
