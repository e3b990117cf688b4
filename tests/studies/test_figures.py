"""Each figure shows the numbers that the other commands give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import records, refusal, retina

from retina_cli import Patient, Recording, Simulator, TrainedEncoder, TrainedModel, train
from retina_cli.ganglion.analysis.sources import FieldSource
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.studies import figures


@pytest.fixture
def plot(monkeypatch):
    """Runs `retina plot`, and gives the axes of the figure that it saved."""
    drawn, render = [], figures.render
    monkeypatch.setattr(figures, "render", lambda *given: drawn.append(given[0]) or render(*given))

    def run(command, *paths):
        assert Image.open(retina(f"plot {command}", *paths).strip()).width > 400
        return drawn[-1].axes

    return run


def lines(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def scale_of(panel):
    """The label and the ends of the colour bar beside a row's last panel."""
    (bar,) = panel.child_axes
    return bar.get_ylabel().replace("\n", " "), bar.get_ylim()


def test_implant(plot):
    Path("p.toml").write_text('implant = "ArgusI"\nx_um = 700\ndead = ["A1"]')
    (on_retina, in_field), layout = plot("implant --patient p.toml"), Patient.load("p.toml").layout
    alive, dead, axons = on_retina.collections
    np.testing.assert_allclose(np.r_[dead.get_offsets(), alive.get_offsets()], layout.microns)
    np.testing.assert_allclose(np.pi / 4 * alive.get_widths() ** 2, layout.areas[1:])
    np.testing.assert_allclose(in_field.collections[0].get_offsets(), layout.degrees[1:])
    assert [text.get_text() for text in on_retina.texts] == layout.names.tolist()
    assert axons.get_label() == "axons"


def test_implant_zooms_thins_names_and_marks_returns(plot):
    Path("p.toml").write_text('implant = "PRIMA"')
    axes, _ = plot("implant --patient p.toml")
    assert np.ptp(axes.get_xlim()) < 2500 and 20 < len(axes.texts) < 80
    assert "axons" not in axes.get_legend_handles_labels()[1]
    Path("p.toml").write_text('implant = "Suprachoroidal24"')
    labels = plot("implant --patient p.toml --force")[0].get_legend_handles_labels()[1]
    assert "return" in labels and "dead" not in labels


def test_pairs(plot):
    axes = plot("pairs")
    stimulus, image = axes[3].collections[0].get_array(), axes[13].images[0]
    np.testing.assert_allclose(image.get_array(), Simulator("paper", 96)(stimulus), atol=1e-4)
    np.testing.assert_allclose(image.get_extent(), [-7, 7, -7, 7], atol=0.08)
    negative, black, white = image.to_rgba(np.array([-1.0, 0, 1]))[:, :3]
    assert negative[2] > 0.1 + negative[0] and black.max() < 0.05 and white.min() > 0.95


def test_pairs_of_pulses_show_microamps_hertz_and_white(plot):
    Path("p.toml").write_text(
        'implant = "ArgusI"\nmodel = "biphasic"\nthresholds_ua = 50\nfrequency_hz = [6, 60]'
    )
    axes, patient = plot("pairs --patient p.toml"), Patient.load("p.toml")
    labels = [scale_of(panel)[0] for panel in axes[9::10]]
    assert labels == ["current (µA)", "frequency (Hz)", "brightness (white = 1)"]
    currents, hertz = (axes[at].collections[0].get_array().filled(0) for at in (0, 10))
    percept = Simulator(patient, 96)(np.c_[currents, hertz, np.full(16, 0.45)]) / patient.white
    np.testing.assert_allclose(axes[20].images[0].get_array(), percept, atol=1e-3)


def test_gallery(plot, trained):
    runs = [trained("down"), trained("cinn")]
    axes, digits = plot("gallery", *runs), Targets.built_in("mnist-5k", "test").at(9)[:10]
    stimuli = np.array([TrainedEncoder(run).encode(digits) for run in runs])
    np.testing.assert_allclose(axes[4].images[0].get_array(), digits[4], atol=1e-6)
    np.testing.assert_allclose(axes[34].collections[0].get_array(), stimuli[1, 4], atol=1e-4)
    percept = Simulator("paper", 96)(stimuli[1, 4])
    np.testing.assert_allclose(axes[44].images[0].get_array(), percept, atol=1e-4)
    assert scale_of(axes[19]) == scale_of(axes[39])
    assert scale_of(axes[19])[1][1] == pytest.approx(np.abs(stimuli).max())


def test_likelihood(plot, trained):
    left, right = plot("likelihood", trained("cinn"))
    mse = records("eval", trained("cinn"))[0]["mse"]
    assert left.collections[1].get_offsets()[:, 1].mean() == pytest.approx(mse, rel=1e-3)
    before, after = (points.get_offsets()[:, 0] for points in right.collections)
    assert (after >= before - 1e-3).all() and after.mean() > before.mean()


def test_curves(plot, trained):
    axes = plot("curves", trained("cinn"), trained("ln"))
    assert [panel.get_ylabel() for panel in axes[2:]] == ["validation MSE", "validation r"]
    history = pd.read_csv(trained("ln") / "history.csv")
    np.testing.assert_allclose(lines(axes[3])["ln"], history[["step", "val_r"]])


def test_traces(plot, trained, recording, without_gpu):
    predicted = TrainedModel(trained("ln")).predict(Recording(recording).frames[2000:])
    seconds, rates = lines(plot("traces", trained("ln"))[2])["ln"].T
    np.testing.assert_allclose(rates, predicted[np.round(100 * seconds).astype(int), 2])


def test_seeds_and_noise_keep_configurations_apart(plot, flicker):
    for history in (5, 9):
        retina(
            f"train --model ln --steps 2 --seeds 2 --history {history} -o runs/{history} --data",
            flicker,
        )
    r = np.reshape([record["r"] for record in records("robustness")], (2, 2, 3))
    (axes,) = plot("seeds")
    assert [label.get_text() for label in axes.get_xticklabels()] == [
        "ln history=5",
        "ln history=9",
    ]
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines[-2:]], r[..., 0])
    np.testing.assert_allclose(
        lines(plot("noise")[0])["ln history=9"], np.c_[[0, 25, 50], r[1].mean(axis=0)]
    )


def test_scarcity(plot, flicker):
    for minutes in (0.05, 0.1):
        train("ln", f"runs/{minutes}", data=flicker, steps=2, train_minutes=minutes)
    expected = [(record["train_minutes"], record["r"]) for record in records("eval")]
    np.testing.assert_allclose(lines(plot("scarcity")[0])["ln from scratch"], expected)


@pytest.mark.parametrize("of_run", [True, False])
def test_mosaic_and_cells(plot, trained, recording, of_run, monkeypatch):
    measure, measured = FieldSource.fields.func, []

    def measure_once(source):
        if not measured:
            measured.append(measure(source))
        return measured[0]

    monkeypatch.setattr(FieldSource, "fields", property(measure_once))
    source = trained("ln") if of_run else recording
    cells = [cell for cell in records("fields", source) if cell["polarity"]]
    outlines = [
        path for axes in plot("mosaic", source)[::3] for path in axes.collections[0].get_paths()
    ]
    centres = sorted(path.vertices[:-1].mean(axis=0).tolist() for path in outlines)
    np.testing.assert_allclose(centres, sorted((cell["column"], cell["row"]) for cell in cells))
    axes, saved = plot("cells", source), np.load(retina("fields -o f.npz", source).strip())
    second, number = axes[4 + of_run :], int(cells[1]["cell"])
    assert second[0].get_title("left") == f"{number}: {cells[1]['polarity']}"
    np.testing.assert_allclose(second[1].lines[0].get_ydata(), saved["time_course"][number])
    for panel, name in zip(second[3:], ["sta", "most_exciting"][: 1 + of_run], strict=False):
        left, right, bottom, top = np.add(panel.images[0].get_extent(), 0.5).astype(int)
        lag = np.abs(saved["lags_ms"] - cells[1]["peak_ms"]).argmin()
        expected = saved[name][number, lag, top:bottom, left:right]
        assert np.corrcoef(panel.images[0].get_array().ravel(), expected.ravel())[0, 1] > 0.999


def test_trials(plot, flicker):
    Path("study.toml").write_text('model = "ln"\n[fixed]\nsteps = 2\n[grid]\nhistory = [3, 9]')
    best, _ = records("sweep study.toml --data", flicker)
    (axes,) = plot("trials runs/study")
    assert axes.lines[1].get_ydata().tolist() == [[3, 9].index(best["history"]), 1]


def test_the_wrong_runs_are_refused(trained, recording):
    assert "hold none" in refusal("plot mosaic", trained("cinn"))
    assert "one recording" in refusal("plot mosaic", recording, trained("ln"), code=2)
    assert "--session does not apply" in refusal("plot cells --session 0", recording, code=2)
    assert "Did you mean 'mosaic'" in refusal("plot mosiac", trained("ln"), code=2)
