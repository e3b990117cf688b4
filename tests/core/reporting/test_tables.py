import csv
import io
import json

import numpy as np
import pytest
from scipy import stats
from support import refusal, retina

from retina_cli.core.reporting.tables import format_table
from retina_cli.tasks import COLUMNS

SCORES = {"a": [0.50, 0.52, 0.57], "b": [0.40, 0.41, 0.45], "c": [0.1, 0.3, 0.2]}
RECORDS = [
    {
        "run": f"{model}{seed}",
        "model": model,
        "data": "x",
        "seed": seed,
        "params": 5,
        "r": r,
        "mae": r,
    }
    for model, values in SCORES.items()
    for seed, r in enumerate(values)
]


def as_rows(records):
    return list(csv.DictReader(io.StringIO(format_table(records, COLUMNS, "csv"))))


def test_seed_statistics_match_scipy():
    first = as_rows(RECORDS)[0]
    interval = stats.ttest_1samp(SCORES["a"], 0).confidence_interval()
    residuals = np.concatenate([np.array(values) - np.mean(values) for values in SCORES.values()])
    expected = {
        "r": 0.53,
        "r_std": np.std(SCORES["a"], ddof=1),
        "r_low": interval.low,
        "r_high": interval.high,
        "anova_p": stats.f_oneway(*SCORES.values()).pvalue,
        "shapiro_p": stats.shapiro(residuals).pvalue,
        "levene_p": stats.levene(*SCORES.values()).pvalue,
    }
    assert {name: float(first[name]) for name in expected} == pytest.approx(expected)


def test_best_and_second_follow_each_scores_direction():
    assert [(row["best"], row["second_best"]) for row in as_rows(RECORDS)] == [
        ("r", ""),
        ("", "r mae"),
        ("mae", ""),
    ]
    assert "**0.5300 ± 0.0361**" in format_table(RECORDS, COLUMNS)
    assert r"\underline{0.4200 $\pm$ 0.0265}" in format_table(RECORDS, COLUMNS, "latex")


def test_only_seeds_of_one_configuration_share_a_row():
    other_settings = RECORDS[1] | {"config": "other"}
    assert [
        row["seeds"] for row in as_rows([RECORDS[0], other_settings, RECORDS[0], RECORDS[2]])
    ] == ["2", "1", "1"]


def test_rows_compete_only_under_the_same_conditions():
    rows = as_rows([RECORDS[0] | {"sigma": 0}, RECORDS[3] | {"sigma": 25}])
    assert [row["best"] for row in rows] == ["", ""]


@pytest.mark.parametrize(
    ("style", "name", "expected"),
    [
        ("markdown", "<script>", "&lt;script&gt;"),
        ("markdown", "a_b|c&\n", r"a\_b\|c&amp;"),
        ("csv", "=1+1", "'=1+1"),
        ("csv", 'a,"b"', '"a,""b"""'),
        ("latex", "a_b|c&", r"a\_b\textbar{}c\&"),
        ("latex", r"\input{x}%", r"\textbackslash{}input\{x\}\%"),
    ],
)
def test_names_stay_text(style, name, expected):
    assert expected in format_table([RECORDS[0] | {"cell": name}], COLUMNS, style)


def test_records_as_windows_saves_them():
    lines = [json.dumps(record) for record in RECORDS]
    assert retina("table", stdin=("\ufeff" + "\r\n\r\n".join(lines)).encode()) == format_table(
        RECORDS, COLUMNS
    )
    assert "line 2" in refusal("table", stdin=lines[0] + "\n| a table |")
    assert "no number" in refusal("table", stdin='{"r": "0.5"}')
    assert "no records" in refusal("table", stdin="")


def test_an_option_that_is_not_set_is_blank():
    runs = [RECORDS[0] | {"config": str(n), "options": f"steps={n}"} for n in (None, 9)]
    assert [row["steps"] for row in as_rows(runs)] == ["", "9"]
