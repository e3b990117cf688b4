"""Landolt C acuity follows the array, and nothing that a person could not see."""

import numpy as np
import pytest
import torch
from support import records, refusal, retina

from retina_cli import Patient, acuity, train
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.evaluation.acuity import landolt, psychometric
from retina_cli.prosthesis.evaluation.acuity.observer import TemplateObserver
from retina_cli.prosthesis.evaluation.resampling import PixelGrid

FIELD = np.array([-5, 5, -5, 5])


def grid_run(pitch, resolution=None, side=4000, **keys):
    count = side // pitch
    patient = Patient(
        model="scoreboard", rows=count, cols=count, pitch_um=pitch, rho_um=pitch / 2, **keys
    )
    path = f"runs/{patient.label}-{resolution}"
    return train("down", path, patient=patient, resolution=resolution, targets=draw_shapes(20, 0))


def test_the_letter_has_the_standard_proportions():
    grid = PixelGrid.square(np.zeros(2), 7, 7)
    right, up = landolt.draw(1, np.zeros((2, 2)), np.arange(2), grid).numpy().round()
    assert right[3].tolist() == up[::-1, 3].tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert right[:, 3].tolist() == [0, 1, 0, 0, 0, 1, 0]
    assert landolt.logmar(1 / 60) == 0


def share_right(resolution, noise, brightness_alone=False):
    random, grid = np.random.default_rng(0), PixelGrid.of_field(FIELD, resolution)
    directions, centres = np.arange(1000) % 4, random.uniform(-0.5, 0.5, (1000, 2))
    percepts = landolt.draw(1, centres, directions * (not brightness_alone), grid)
    if brightness_alone:
        percepts *= torch.from_numpy(1 + directions)[:, None, None]
    observer = TemplateObserver(1, grid, percepts[:200], centres[:200], directions[:200])
    answers = observer.answer(
        percepts[200:], np.zeros(2), 0.5, noise, torch.Generator().manual_seed(0)
    )
    return (answers == directions[200:]).mean()


def test_the_observer_uses_neither_brightness_nor_resolution():
    assert share_right(50, 0) == 1
    assert share_right(50, 0.1, brightness_alone=True) == pytest.approx(0.25, abs=0.06)
    coarse, fine = share_right(50, 0.6), share_right(120, 0.6)
    assert 0.4 < coarse < 0.9 and fine == pytest.approx(coarse, abs=0.04)


def test_the_interval_covers_a_known_threshold():
    random, sizes = np.random.default_rng(0), np.linspace(1, 1.6, 7)
    truth = 0.25 + 0.75 / (1 + np.exp((1.33 - sizes) / 0.07))
    assert psychometric.threshold(sizes, truth) == pytest.approx(1.33, abs=0.005)
    answers = random.random((30, 7, 96)) < truth[:, None]
    low, high = np.transpose([psychometric.interval(sizes, right, random) for right in answers])
    assert ((low < 1.33) & (high > 1.33)).mean() > 0.85 and (high - low).mean() < 0.15


def test_acuity_follows_the_pitch():
    coarse, dense = (acuity(grid_run(pitch))[0] for pitch in (300, 150))
    assert coarse["logmar"] - dense["logmar"] == pytest.approx(0.3, abs=0.07)
    for record in (coarse, dense):
        assert record["logmar_low"] < record["logmar"] < record["logmar_high"]
        assert -0.3 < record["logmar"] - record["pitch_logmar"] < 0
    assert dense["pitch_logmar"] == pytest.approx(np.log10(60 * 150 / 280), abs=0.02)
    assert [record["logmar"] for record in records("acuity")] in (
        [coarse["logmar"], dense["logmar"]],
        [dense["logmar"], coarse["logmar"]],
    )
    assert f"**{dense['logmar']:.4f}**" in retina("acuity --table")


def test_noise_and_failures_cost_acuity():
    (clean,) = acuity(run := grid_run(200, failure_rate=0))
    assert acuity(run, noise=0.3)[0]["logmar_low"] > clean["logmar_high"]
    assert acuity(grid_run(200, failure_rate=0.4))[0]["logmar_low"] > clean["logmar_high"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ({"pitch": 500, "side": 1500}, "largest C"),
        ({"pitch": 500, "side": 1000}, "no C fits"),
        ({"pitch": 200, "resolution": 10}, "--resolution 40"),
    ],
)
def test_no_number_is_given_where_there_is_no_threshold(array, cause):
    (record,) = acuity(grid_run(**array))
    assert record["logmar"] is None and cause in record["note"]


def test_cell_models_are_refused(trained):
    assert "hold none" in refusal("acuity", trained("ln"))
