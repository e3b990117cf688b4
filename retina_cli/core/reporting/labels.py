"""Which labels a table shows: the usual ones, and whatever else it takes to tell its rows apart."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from retina_cli.core.reporting.columns import Columns
from retina_cli.core.reporting.records import Record
from retina_cli.core.reporting.summaries import Row

TRAINING = ("trained_on", "started_from")

Labels = dict[str, list[object]]
"""Each column's value in each row."""


def choose_labels(rows: Sequence[Row], columns: Columns) -> Labels:
    keys = dict.fromkeys(key for row in rows for key in row.labels)
    order = sorted(keys, key=lambda key: (key != "model", key not in columns.conditions))
    everything = {key: [row.labels.get(key) for row in rows] for key in order}
    shown = {key: values for key, values in everything.items() if _usual(key, values, columns)}
    conditions = {key: values for key, values in shown.items() if key in columns.conditions}
    identity = {key: shown[key] for key in ("model", "trial", *conditions) if key in shown}
    identity.pop("split", None)  # Two runs of a model differ in it if one has seen the test data.

    # Rows of one model under one condition: name their runs, and how those were trained.
    twins = _groups(identity, len(rows))
    candidates: Labels = {"run": [_run_pattern(row) for row in rows]}
    candidates |= _options([row.labels for row in rows])
    candidates |= {key: everything[key] for key in TRAINING if key in keys}
    extra = {
        key: values
        for key, values in candidates.items()
        if key not in shown and _differ(values, twins)
    }
    # Rows that look as if they competed, and do not, must show why.
    scored_on = everything.get("scored_on", [None] * len(rows))
    scored = [[at for at in group if scored_on[at]] for group in _groups(conditions, len(rows))]
    if _differ(scored_on, scored):
        extra["scored_on"] = scored_on
    if "config" in keys and _differ(everything["config"], _groups(shown | extra, len(rows))):
        extra["config"] = everything["config"]
    first = {key: (shown | extra)[key] for key in ("model", "run") if key in shown | extra}
    return first | conditions | extra | shown


def series_names(records: Sequence[Record], along: Sequence[str] = ()) -> list[str]:
    """For a legend: a name that each record shares only with those of other seeds.

    It is the model, and whatever else differs but for the options in `along`.
    """

    def column(key: str) -> list[object]:
        return [record.get(key) for record in records]

    labels = {key: column(key) for key in ("status", "data") if len(set(column(key))) > 1}
    candidates = _options(records) | {key: column(key) for key in (*TRAINING, "scored_on")}
    for key, values in candidates.items():
        alike = _groups(labels | {"model": column("model")}, len(records))
        if key not in along and _differ(values, alike):
            labels[key] = values
    return [
        " ".join(
            [record["model"], *(f"{k}={v[at]}" for k, v in labels.items() if v[at] is not None)]
        )
        for at, record in enumerate(records)
    ]


def option_key(name: str) -> str:
    """The option `run` must not hide the key that names a record's run."""
    return "run_length" if name == "run" else name


def _options(records: Sequence[Record]) -> Labels:
    """A column for each option in the records' `name=value` lists. An unset one is blank."""
    listed = (re.findall(r"(\w+)=(\S+)", str(each.get("options"))) for each in records)
    options = [{name: value for name, value in pairs if value != "None"} for pairs in listed]
    return {
        option_key(name): [each.get(name) for each in options]
        for name in dict.fromkeys(name for each in options for name in each)
    }


def _usual(key: str, values: list[object], columns: Columns) -> bool:
    if key in columns.hidden or key.endswith(("_low", "_high")) or set(values) == {None}:
        return False
    if key in columns.remarks:
        return any(values)
    return key not in columns.quiet or len(set(values) - {None}) > 1


def _run_pattern(row: Row) -> object:
    """The run, or for several seeds what their runs' names share."""
    names = [record.get("run") for record in row.records]
    if len(names) == 1:
        return names[0]
    return " ".join(dict.fromkeys(re.sub(r"-seed\d+$", "-seed*", str(name)) for name in names))


def _groups(labels: Labels, count: int) -> list[list[int]]:
    """The numbers of the rows that agree in all of `labels`."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for at in range(count):
        groups[tuple(values[at] for values in labels.values())].append(at)
    return list(groups.values())


def _differ(values: list[object], groups: list[list[int]]) -> bool:
    return any(len({values[at] for at in group}) > 1 for group in groups)
