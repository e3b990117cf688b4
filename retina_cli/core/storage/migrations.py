"""Stores of an older format are brought up to date in memory. Their files are never rewritten.

Format 2 changed these from format 1:

- A run records its architecture, and keeps fingerprints of the data that it was trained on.
- A cell model's run names each of its recordings by frame rate, units and cells as well as by
  content, and its weights are grouped into a core and readouts.
- A sweep's settings no longer hold its first trial's inputs, since each run holds its own.

What a change means is known only to the owner of that kind of store, which supplies the steps.
"""

from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 2

Section = dict[str, Any]
Migration = Callable[[Section, Section], None]
"""Changes a manifest's settings and facts, in place, from one format to the next. A migration
spells out the constants of its day, and uses none from the rest of the code."""


def migrate(
    settings: Section, facts: Section, stored_format: int, migrations: Mapping[int, Migration]
) -> None:
    """`migrations[n]` leads from format n. A kind that did not change there has none."""
    for number in range(stored_format, FORMAT):
        if number in migrations:
            migrations[number](settings, facts)
