"""Records to table rows: runs that differ only in their seed become one row with statistics."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, TypeGuard

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.columns import Columns, Score
from retina_cli.core.reporting.records import Record

# Two values lie equally far from their mean whatever their distribution, so they can show
# neither its shape nor how its spread compares with another's.
SEEDS_TO_TEST_ASSUMPTIONS = 3


@dataclass
class Row:
    labels: Record
    samples: dict[Score, list[float]]
    """Each score's value for each seed."""
    records: list[Record]
    ranks: dict[Score, int] = field(default_factory=dict)
    """1 where this row has the best score, and 2 where it has the second best."""
    tests: dict[str, float] = field(default_factory=dict)

    @property
    def main_score(self) -> Score | None:
        return next((score for score in self.samples if score.main), None)

    @property
    def competes(self) -> bool:
        """A reference such as no stimulus belongs to no run, and a broken run is no rival."""
        broken = self.labels.get("status") in ("diverged", "failed")
        return self.labels.get("run", "") is not None and not broken

    def mean(self, score: Score) -> float:
        return fmean(self.samples[score])

    def deviation(self, score: Score) -> float | None:
        return stdev(self.samples[score]) if len(self.samples[score]) > 1 else None

    def interval(self) -> tuple[float, float] | None:
        """95% for the main score: Student's over seeds or, for one run, its own bootstrap."""
        if (score := self.main_score) is None:
            return None
        if (deviation := self.deviation(score)) is None:
            low, high = (self.records[0].get(f"{score.name}_{end}") for end in ("low", "high"))
            return (low, high) if is_number(low) and is_number(high) else None
        from scipy.special import stdtrit

        count = len(self.samples[score])
        half = float(stdtrit(count - 1, 0.975)) * deviation / count**0.5
        return self.mean(score) - half, self.mean(score) + half


def is_number(value: Any) -> TypeGuard[float]:
    """Finite, and small enough that its square is too."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e150


def summarise(records: Sequence[Record], columns: Columns) -> list[Row]:
    """Rows that compete with each other come together."""
    blocks: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    score_names = {score.name for score in columns.scores}
    for group in _seed_groups(records, columns):
        samples = {
            score: [record[score.name] for record in group if is_number(record.get(score.name))]
            for score in columns.scores
        }
        labels = {
            key: value
            for key, value in group[0].items()
            if key not in score_names and all(record.get(key) == value for record in group)
        }
        row = Row(labels, {score: values for score, values in samples.items() if values}, group)
        covered = columns.in_digest if labels.get("scored_on") else ()
        blocks[
            tuple(labels.get(name) for name in columns.conditions if name not in covered)
        ].append(row)
    for rows in blocks.values():
        rivals = [row for row in rows if row.competes]
        _rank(rivals, columns.scores)
        _analyse_variance(rivals)
    return [row for rows in blocks.values() for row in rows]


def _seed_groups(records: Sequence[Record], columns: Columns) -> list[list[Record]]:
    """A seed that comes again starts another group, since it is no independent repeat."""
    groups: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    met: Counter[tuple[Any, ...]] = Counter()
    for record in records:
        for score in columns.scores:
            if isinstance(text := record.get(score.name), str):
                raise RetinaError(f"A record has {score.name} = {text!r}, which is no number.")
        shared = ("model", "config", "refine", "status", "note", *columns.conditions)
        key = tuple(record.get(name) for name in shared)
        met[key, record.get("seed")] += 1
        groups[key, met[key, record.get("seed")]].append(record)
    return list(groups.values())


def _rank(rows: list[Row], scores: Sequence[Score]) -> None:
    for score in scores:
        merits = [(row, score.better * row.mean(score)) for row in rows if score in row.samples]
        podium = sorted({merit for _, merit in merits}, reverse=True)[:2]
        for row, merit in merits:
            if len(podium) == 2 and merit in podium:
                row.ranks[score] = podium.index(merit) + 1


def _analyse_variance(rows: list[Row]) -> None:
    """One-way ANOVA across the rows, and its assumptions: normal residuals and equal variances."""
    score = rows[0].main_score if rows else None
    groups = [row.samples[score] for row in rows if score and len(row.samples.get(score, ())) > 1]
    if len(groups) < 2 or all(len(set(group)) == 1 for group in groups):
        return
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):
        tests = {"anova_p": stats.f_oneway(*groups)}
        if min(map(len, groups)) >= SEEDS_TO_TEST_ASSUMPTIONS:
            residuals = [value - fmean(group) for group in groups for value in group]
            tests |= {"shapiro_p": stats.shapiro(residuals), "levene_p": stats.levene(*groups)}
    rows[0].tests = {
        name: float(test.pvalue) for name, test in tests.items() if is_number(test.pvalue)
    }
