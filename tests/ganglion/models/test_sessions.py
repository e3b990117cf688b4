"""Several recordings in one run, and a core at another frame rate."""

from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import records, refusal, retina

from retina_cli import Recording, TrainedModel, evaluate, import_recording, synthesize, train
from retina_cli.core.training.plans import Recipe
from retina_cli.ganglion.models.subunit.timing import Timing
from retina_cli.ganglion.training.planning import plan


def session(path, rate, shape, cells, frames=2000, seed=0, trace=False, **options):
    """Cells that each follow one pixel, a tenth of a second later."""
    random = np.random.default_rng([seed, rate, cells])
    movie = random.integers(0, 256, (frames, *shape), np.uint8)
    drive = np.roll(movie[:, 1, 1 : 1 + cells] / 127.5 - 1, rate // 10, axis=0)
    if trace:
        responses = 100 * (drive + random.normal(0, 0.3, drive.shape))
        return import_recording(path, movie / 255, responses, rate, units="trace", **options)
    return import_recording(path, movie, random.poisson(3 * np.exp(drive)), rate, **options)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    spikes = session(folder / "spikes.zarr", 20, (4, 5), 2)
    calcium = session(folder / "calcium.zarr", 10, (3, 6), 3, frames=1500, trace=True)
    return (
        spikes,
        calcium,
        train("subunit", folder / "both", data=[spikes, calcium], history=8, steps=70),
    )


@pytest.fixture(scope="module")
def linear(lab):
    return train("ln", lab[2].parent / "ln", data=lab[:2], history=5)


def test_each_session_gets_its_own_likelihood_history_and_record(lab, without_gpu):
    first, second = TrainedModel.sessions(lab[2])
    assert (first.session.shape.loss, second.session.shape.loss) == ("poisson", "gaussian")
    assert first.history == 8 and second.network.readout().timing.frame_rate == 10
    spikes, calcium = evaluate(lab[2])
    assert (spikes["data"], spikes["cells"], calcium["data"]) == ("spikes", 2, "calcium")
    assert spikes["r"] > 0.6 and calcium["r2"] > 0.6
    assert evaluate(lab[2], data=lab[1]) == evaluate(lab[2], session=1) == [calcium]
    cells = [record["r"] for record in evaluate(lab[2], split="val", per_cell=True)]
    assert first.run.facts.best["val_r"] == pytest.approx(np.mean(cells), abs=0.02)


def test_fields_lists_the_cells_of_every_session(linear):
    found = [(cell["data"], round(cell["column"])) for cell in records("fields", linear)]
    assert found == [("spikes", 1), ("spikes", 2), ("calcium", 1), ("calcium", 2), ("calcium", 3)]


def test_commands_for_one_session_ask_which(lab, linear):
    calcium, run = lab[1], linear
    for command in ("export -o x.onnx", "fields -o x.npz", "plot traces"):
        assert "--session: 0 (spikes), 1 (calcium)" in refusal(command, run, code=2)
    assert "no session '2'" in refusal("predict --session 2 -o x.npy", run, calcium, code=2)
    retina("predict --session calcium -o rates.npy", run, calcium)
    retina("export --session 1 -o model.onnx", run)
    retina("plot traces --session spikes", run)
    movie, rates = Recording(calcium).frames[:20], np.load("rates.npy")[:20]
    close = {"rtol": 1e-3, "atol": 0.01}
    stream = TrainedModel(run, session="calcium").stream()
    np.testing.assert_allclose(list(map(stream, movie)), rates, **close)
    history = TrainedModel(run, session=1).history
    windows = {"windows": movie[None, :history].astype("f4")}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, windows)
    np.testing.assert_allclose(exported[0], rates[history - 1], **close)


def test_measuring_goes_session_by_session(lab, linear, monkeypatch):
    monkeypatch.setattr("retina_cli.ganglion.evaluation.records.STREAMED_FRAMES", 20)
    run, reordered = lab[2], train("ln", data=[lab[1], lab[0]], history=5)
    for command in (("robustness", linear), ("timing", run), ("compare", reordered, run)):
        assert {record["data"] for record in records(*command)} == {"spikes", "calcium"}


def test_a_recording_finds_its_session():
    for seed, name in enumerate("abc"):
        session(name, 10, (3, 4), 2, frames=400, seed=seed)
    session("d", 10, (3, 4), 1, frames=400)
    train("ln", "twins", data=["a", "b"], steps=2)
    train("ln", "unlike", data=["d", "b"], steps=2)
    assert [each.session.number for each in TrainedModel.sessions("twins", Path("b"))] == [1]
    assert evaluate("unlike", data="c")[0]["cells"] == 2
    assert "several sessions" in refusal("eval twins --data c")
    assert len(records("eval twins --data c --session a")) == 1
    assert "No session" in refusal("eval twins --data d")


def test_no_session_is_scored_on_what_another_learned(lab):
    old = Recording(lab[1])
    movie, traces = old.frames[:], old.responses[:]
    import_recording(
        "again", movie[600:], traces[600:], 10, movie[:600], traces[:600], units="trace"
    )
    assert "learned from all" in refusal("eval --data again", lab[2])


def test_sessions_that_cannot_go_together(recording, pairs):
    session("fine", 10, (3, 4), 1, frames=300, pixel_um=10)
    session("coarse", 10, (3, 4), 2, frames=300, pixel_um=20)
    assert "microns" in refusal("train --model subunit --data fine --data coarse")
    assert "same recording" in refusal("train --model ln --data fine --data ./fine", code=2)
    assert "--data once" in refusal("train --model nn --data", pairs, "--data", pairs, code=2)
    synthesize("small", cells=2, frames=500, height=20, width=20)
    assert "20x20 and 26x30" in refusal("train --model lstm --data small --data", recording)
    session("slow", 10, (26, 30), 1, frames=300)
    assert "window in frames" in refusal("train --model lstm --data slow --data", recording)


def test_a_paper_model_takes_sessions_of_one_shape_and_rate(recording, trained):
    other = synthesize("other", cells=2, frames=600, seed=1, height=26, width=30)
    run = train("cfc", data=[recording, other], steps=2, batch_size=32, history=6)
    assert [record["cells"] for record in evaluate(run)] == [4, 2]
    session("slow", 10, (26, 30), 1, frames=300)
    assert "window in frames" in refusal("train --model lstm --data slow --from", trained("lstm"))


def test_a_sweep_takes_sessions(lab):
    Path("study.toml").write_text('model = "ln"\n[fixed]\nsteps = 2\n[grid]\nhistory = [3]')
    (record,) = records("sweep study.toml --data", lab[0], "--data", lab[1])
    assert record["data"] == "spikes, calcium"


def test_a_resumed_epoch_has_the_same_batches(lab):
    recipe = Recipe("ln", changes={"history": 3, "batch_size": 128})
    job = plan(recipe, data=lab[:2], start_from=None).start("cpu").job
    for whole, resumed in zip(islice(job.batches(1, 0), 7, None), job.batches(1, 7), strict=True):
        for ours, theirs in zip(whole, resumed, strict=True):
            np.testing.assert_array_equal(ours.responses, theirs.responses)


def test_the_default_history_fits_short_trials():
    data = session("short", 10, (3, 4), 1, frames=300)
    model = TrainedModel(train("ln", data=data, steps=2))
    assert model.run.settings.options["history"] is None and model.history <= 15


@pytest.mark.parametrize("first_lag", [0, 1])
@pytest.mark.parametrize("rate", [20, 30, 59.94, 144])
def test_resampling_keeps_a_filters_area_and_latency(rate, first_lag):
    lengths = {"history": 48, "taps": 30, "gain_taps": 4, "dilations": (1, 2, 3)}
    core = Timing(frame_rate=60, first_lag=first_lag, **lengths)
    other = core.at(rate)
    before, after = (
        (first_lag + np.arange(each.taps)[::-1]) / each.frame_rate for each in (core, other)
    )
    bump = np.exp(-(((before - 0.2) / 0.06) ** 2))
    resampled = bump @ core.resampling(other)
    assert resampled.sum() == pytest.approx(bump.sum())
    assert np.average(after, weights=resampled) == pytest.approx(0.2, abs=0.002)
    assert other.history / rate == pytest.approx(0.8, rel=0.25) and other.unused == 0


def test_a_core_serves_cells_at_another_frame_rate(lab):
    fast = session("fast", 40, (4, 4), 2, frames=3000)
    model = TrainedModel(train("subunit", "new", data=fast, start_from=lab[2], steps=50))
    core = TrainedModel(lab[2], session=0).network.core
    assert model.network.core.temporal.equal(core.temporal) and model.history == 16
    assert evaluate("new")[0]["r"] > 0.45
    movie = Recording(fast).frames[:40]
    rates = model.predict(movie)
    np.testing.assert_allclose(list(map(model.stream(), movie)), rates, rtol=1e-3)
    model.network.fast = False
    np.testing.assert_allclose(model.predict(movie), rates, rtol=1e-3)
