"""Records to table rows: runs that differ only in their seed become one row with statistics."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.records import Record

HIGHER, LOWER = 1, -1
# Scores, in the order of their columns, and which way is better.
SCORES = {
    "r": HIGHER, "r_change": HIGHER, "mae": LOWER, "mae_zero": 0, "mae_change": LOWER,
    "mse": LOWER, "mse_change": LOWER, "ssim": HIGHER, "psnr": HIGHER, "acc": HIGHER,
    "feve": HIGHER, "bits_per_spike": HIGHER, "r_single": HIGHER, "oracle": 0,
    "val_r": HIGHER, "val_mse": LOWER, "val_loss": 0,
    "seconds": LOWER, "per_second": HIGHER, "median_ms": LOWER, "p99_ms": LOWER,
    "stream_median_ms": LOWER, "stream_p99_ms": LOWER, "params": LOWER, "train_seconds": 0,
}  # fmt: skip
MAIN_SCORES = ("r", "mse", "val_r", "val_mse")
# Rows compete, and are compared by ANOVA, only where these agree.
CONDITIONS = ("data", "patient", "resolution", "split", "device", "cell", "sigma", "fault", "level")


@dataclass
class Row:
    labels: Record
    samples: dict[str, list[float]]
    """Each score's value for each seed."""
    records: list[Record]
    ranks: dict[str, int] = field(default_factory=dict)
    """1 where this row has the best score, and 2 where it has the second best."""
    tests: dict[str, float] = field(default_factory=dict)

    @property
    def main_score(self) -> str | None:
        return next((name for name in MAIN_SCORES if name in self.samples), None)

    def mean(self, score: str) -> float:
        return fmean(self.samples[score])

    def deviation(self, score: str) -> float | None:
        return stdev(self.samples[score]) if len(self.samples[score]) > 1 else None

    def interval(self) -> tuple[float, float] | None:
        """95% for the main score: Student's over seeds or, for one run, its own bootstrap."""
        if (score := self.main_score) is None:
            return None
        if (deviation := self.deviation(score)) is None:
            low, high = (self.records[0].get(f"{score}_{end}") for end in ("low", "high"))
            return (low, high) if is_number(low) and is_number(high) else None  # type: ignore[return-value]
        from scipy.special import stdtrit

        count = len(self.samples[score])
        half = float(stdtrit(count - 1, 0.975)) * deviation / count**0.5
        return self.mean(score) - half, self.mean(score) + half


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value - value == 0


def summarise(records: Sequence[Record]) -> list[Row]:
    blocks: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for group in _seed_groups(records):
        samples = {
            name: [record[name] for record in group if is_number(record.get(name))]
            for name in SCORES
        }
        labels = {
            key: value
            for key, value in group[0].items()
            if key not in SCORES and all(record.get(key) == value for record in group)
        }
        row = Row(labels, {name: values for name, values in samples.items() if values}, group)
        blocks[tuple(labels.get(name) for name in CONDITIONS)].append(row)
    for rows in blocks.values():
        # Reference rows, such as no stimulus at all, belong to no run and do not compete.
        entrants = [row for row in rows if row.labels.get("run", "") is not None]
        _rank(entrants)
        _analyse_variance(entrants)
    return [row for rows in blocks.values() for row in rows]


def _seed_groups(records: Sequence[Record]) -> list[list[Record]]:
    """A seed that comes again starts another group, since it is no independent repeat."""
    groups: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    met: Counter[tuple[Any, ...]] = Counter()
    for record in records:
        if texts := [name for name in SCORES if isinstance(record.get(name), str)]:
            raise RetinaError(
                f"A record has {texts[0]} = {record[texts[0]]!r}, which is no number."
            )
        key = tuple(
            record.get(name) for name in ("model", "config", "refine", "status", *CONDITIONS)
        )
        met[key, record.get("seed")] += 1
        groups[key, met[key, record.get("seed")]].append(record)
    return list(groups.values())


def _rank(rows: list[Row]) -> None:
    for score, direction in SCORES.items():
        merits = [(row, direction * row.mean(score)) for row in rows if score in row.samples]
        podium = sorted({merit for _, merit in merits}, reverse=True)[:2]
        for row, merit in merits:
            if len(podium) == 2 and merit in podium:
                row.ranks[score] = podium.index(merit) + 1


def _analyse_variance(rows: list[Row]) -> None:
    """One-way ANOVA across the rows, and its assumptions: normal residuals and equal variances."""
    score = rows[0].main_score if rows else None
    groups = [row.samples[score] for row in rows if score and len(row.samples.get(score, ())) > 1]
    if len(groups) < 2:
        return
    from scipy import stats

    residuals = [value - fmean(group) for group in groups for value in group]
    with warnings.catch_warnings(action="ignore"):
        tests = {
            "anova_p": stats.f_oneway(*groups),
            "shapiro_p": stats.shapiro(residuals),
            "levene_p": stats.levene(*groups),
        }
    rows[0].tests = {
        name: float(test.pvalue) for name, test in tests.items() if is_number(test.pvalue)
    }
