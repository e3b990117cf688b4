"""What a table must know about records' keys. Each domain describes its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

HIGHER, LOWER, NEITHER = 1, -1, 0


@dataclass(frozen=True)
class Score:
    """A measured number."""

    name: str
    title: str = ""
    """Its heading, if that is not its name."""
    better: int = NEITHER
    style: Literal["plain", "percent", "count", "seconds"] = "plain"
    main: bool = False
    """A table's first main score gets an interval, and the tests over seeds."""

    @property
    def heading(self) -> str:
        return self.title or self.name.replace("_", " ")

    def merit(self, scores: Mapping[str, float]) -> float:
        """This score's value among `scores`, signed so that higher is better."""
        return self.better * scores[self.name]

    def format(self, value: float) -> str:
        if self.style == "percent":
            return f"{value:+.1%}"
        if self.style == "count" or abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.{1 if self.style == 'seconds' else 2 if abs(value) >= 10 else 4}f}"


@dataclass(frozen=True)
class Columns:
    """Any key that is not listed here is a label, and always has a column."""

    scores: tuple[Score, ...] = ()
    """In the order of their columns."""
    conditions: tuple[str, ...] = ()
    """Rows compete only where they agree in all of these."""
    in_digest: tuple[str, ...] = ()
    """Conditions that give way to `scored_on`, which covers them wherever they matter."""
    quiet: tuple[str, ...] = ()
    """Labels that are shown only where rows differ in them."""
    remarks: tuple[str, ...] = ()
    """Counts that are shown only where one is not zero."""
    hidden: tuple[str, ...] = ()
    """Labels that only CSV has."""

    def __add__(self, other: "Columns") -> "Columns":
        joined = {key: (*ours, *vars(other)[key]) for key, ours in vars(self).items()}
        return Columns(**{key: tuple(dict.fromkeys(items)) for key, items in joined.items()})


# Keys of every domain's records. `scored_on` is a digest of the data behind a score.
COMMON = Columns(
    scores=(
        Score("val_loss"),
        Score("seconds", better=LOWER),
        Score("per_second", better=HIGHER, style="count"),
        Score("median_ms", better=LOWER),
        Score("p99_ms", better=LOWER),
        Score("stream_median_ms", better=LOWER),
        Score("stream_p99_ms", better=LOWER),
        Score("params", better=LOWER, style="count"),
        Score("train_seconds", style="seconds"),
    ),
    conditions=("data", "split", "device", "scored_on"),
    quiet=("device", "items"),
    remarks=("left_out",),
    hidden=("run", "seed", "config", "scored_on", "trained_on", "started_from", "options"),
)
