import numpy as np
import pytest
from scipy import stats
from support import records, retina

from retina_cli import Recording, TrainedModel, import_recording, synthesize, train
from retina_cli.ganglion.analysis.sources import FieldSource
from retina_cli.ganglion.evaluation import scored_frames, scores


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


@pytest.fixture(scope="module")
def retina_and_runs(shared):
    store = synthesize(shared / "known.zarr", cells=4, frames=12_000, height=16, width=16)
    options = {"ln": {}, "subunit": {"steps": 120, "hidden": 8}}
    return Recording(store), {
        name: train(name, shared / name, data=store, **options[name]) for name in options
    }


def test_scores_match_their_definitions():
    random = np.random.default_rng(0)
    rates = random.gamma(1, 0.5, (4000, 1))
    repeats = random.poisson(rates, (6, 4000, 1))
    found = {
        name: value[0]
        for name, value in scores.cell_scores(rates, repeats.mean(axis=0), repeats, 1).items()
    }
    gain = (
        stats.poisson.logpmf(repeats, rates).sum()
        - stats.poisson.logpmf(repeats, repeats.mean()).sum()
    )
    assert found["bits_per_spike"] == pytest.approx(gain / repeats.sum() / np.log(2), rel=1e-4)
    assert found["r"] == pytest.approx(correlation(rates, repeats.mean(axis=0)))
    assert found["oracle"] == pytest.approx(
        np.mean([correlation(repeats[n], np.delete(repeats, n, 0).mean(axis=0)) for n in range(6)])
    )
    assert found["feve"] == pytest.approx(1, abs=0.03)
    assert scores.feve(np.full_like(rates, rates.mean()), repeats)[0] == pytest.approx(0, abs=0.01)
    values = random.normal(size=200)
    assert scores.bootstrap_interval(values) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=0.02
    )


@pytest.mark.parametrize("name", ["ln", "subunit"])
def test_models_recover_the_synthetic_retina(name, retina_and_runs):
    recording, runs = retina_and_runs
    ((start, stop),), model = recording.splits["test"], TrainedModel(runs[name])
    skip = max(40, model.warm_up)
    predicted = model.predict(recording.frames[start:stop])[skip:]
    assert scores.correlations(predicted, recording.array("true_rates")[skip:]).mean() > 0.85
    (record,) = records("eval", runs[name])
    recorded = recording.repeats.mean(axis=0)[skip:]
    assert record["r"] == pytest.approx(
        np.mean([correlation(*pair) for pair in zip(predicted.T, recorded.T, strict=True)])
    )
    assert record["mae"] == pytest.approx(np.abs(predicted - recorded).mean())

    source, fields = FieldSource(recording, model), recording.array("true_fields")
    cells = list(source.records())
    assert [cell["polarity"] for cell in cells] == ["OFF", "ON", "OFF", "ON"]
    centres = [np.unravel_index(field.argmax(), field.shape) for field in fields]
    np.testing.assert_allclose([(cell["row"], cell["column"]) for cell in cells], centres, atol=1)
    saved = source.arrays()
    lags = min(30, len(saved["lags_ms"]) - 1)
    for cell, course in enumerate(recording.array("true_time_courses")):
        assert correlation(saved["field"][cell], fields[cell]) > 0.7
        assert correlation(saved["time_course"][cell, 1 : lags + 1], course[:lags]) > 0.7
        assert (
            correlation(
                saved["most_exciting"][cell, 1 : lags + 1], course[:lags, None, None] * fields[cell]
            )
            > 0.5
        )


def test_the_spike_triggered_average_of_noise_is_the_filter():
    recording = Recording(
        synthesize("noise", cells=2, frames=60_000, height=8, width=8, scene="noise")
    )
    averages = np.load(retina("fields noise -o a.npz").strip())["sta"][:, 1:31]
    filters = (
        recording.array("true_time_courses")[:, : averages.shape[1], None, None]
        * recording.array("true_fields")[:, None]
    )
    assert min(map(correlation, averages, filters, strict=True)) > 0.75


def test_comparison_noise_and_timing(retina_and_runs):
    _, runs = retina_and_runs
    cells = records("eval --per-cell", *runs.values())
    ln, subunit = np.reshape([cell["r"] for cell in cells], (2, -1))
    paired = records("compare", *runs.values())[0]
    assert paired["difference"] == pytest.approx((ln - subunit).mean())
    assert paired["low"] < paired["difference"] < paired["high"]
    clean, mild, strong = rows = records("robustness", runs["ln"])
    assert rows == records("robustness", runs["ln"]) != records("robustness --seed 1", runs["ln"])
    assert clean["r"] > mild["r"] > strong["r"] and strong["r_change"] == pytest.approx(
        strong["r"] / clean["r"] - 1
    )
    assert records("timing", runs["ln"])[0]["items"] == 1000 - TrainedModel(runs["ln"]).warm_up


@pytest.mark.parametrize("model", ["ln", "subunit", "lstm"])
def test_a_silent_cell_stays_out_of_the_mean(model, recording):
    source = Recording(recording)
    np.savez(
        "lab.npz",
        movie=source.frames[:2000] / 127.5 - 1,
        counts=source.responses[:2000] * [1, 0, 1, 1],
    )
    train(
        model,
        data=import_recording("store", "lab.npz:movie", "lab.npz:counts", 100),
        steps=3,
        batch_size=32,
    )
    (record,), cells = records("eval"), records("eval --per-cell")
    assert cells.pop(1)["r"] is None and record["silent_cells"] == 1
    assert record["r"] == pytest.approx(np.mean([cell["r"] for cell in cells]))


def test_scoring_a_few_cells_at_a_time_changes_nothing(trained, monkeypatch):
    together = records("eval --per-cell", trained("ln"))
    monkeypatch.setattr(scored_frames, "VALUES_SCORED_AT_ONCE", 1)
    for ours, theirs in zip(records("eval --per-cell", trained("ln")), together, strict=True):
        assert ours == pytest.approx(theirs)


def test_different_histories_are_scored_on_the_same_frames(trained, recording):
    longer = train("ln", data=recording, history=60, steps=2)
    together = records("eval", trained("ln"), longer)
    assert (
        together[0]["mae_zero"]
        == together[1]["mae_zero"]
        != records("eval", trained("ln"))[0]["mae_zero"]
    )
