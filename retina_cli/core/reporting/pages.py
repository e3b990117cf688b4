"""The part of a report that has a page for each of many things, under one sortable table."""

from collections.abc import Sequence
from typing import NamedTuple

from retina_cli.core.reporting.charts import Chart
from retina_cli.core.reporting.columns import Score
from retina_cli.core.reporting.summaries import is_number


class Value(NamedTuple):
    """One that is missing has no text."""

    text: str = ""
    number: float | None = None
    """What it sorts by, if not by its text."""

    @classmethod
    def of(cls, value: object, score: Score | None = None) -> "Value":
        if isinstance(value, bool):
            return cls("yes" if value else "no")
        if is_number(value):
            short = f"{value:,.0f}" if abs(value) >= 999 else f"{value:.3g}"
            return cls(score.format(value) if score else short, float(value))
        return cls(value if isinstance(value, str) else "")


class Panel(NamedTuple):
    title: str
    chart: Chart
    proportion: float
    """Its width over its height."""


class Page(NamedTuple):
    values: dict[str, Value]
    """Its row of the table, by heading. The first is its name."""
    panels: Sequence[Panel | str]
    """Text stands in for charts that cannot be drawn."""


class Pages(NamedTuple):
    title: str
    note: str
    pages: list[Page]

    def columns(self) -> dict[str, bool]:
        """The headings under which any page has a value, and whether those are numbers."""
        headings = self.pages[0].values
        columns = {key: [page.values[key] for page in self.pages] for key in headings}
        return {
            key: any(value.number is not None for value in values)
            for key, values in columns.items()
            if key == next(iter(headings)) or any(value.text for value in values)
        }
