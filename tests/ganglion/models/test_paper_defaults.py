import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from torch.nn import functional

from retina_cli import TrainedModel, import_recording, train
from retina_cli.ganglion.models.calibration import gains_and_offsets


def flickering_cells(frames, frame_rate, delay, side):
    """A recording of an ON and an OFF cell that follow the whole field, and their true rates."""
    random = np.random.default_rng(0)
    light = random.standard_normal(frames)
    movie = 128 + 30 * light[:, None, None] + 10 * random.standard_normal((frames, side, side))
    drive = gaussian_filter1d(np.roll(light, delay), 0.01 * frame_rate)
    rates = np.logaddexp(0, 4 * np.outer(drive / drive.std(), [1, -1]) - 2)
    sources = movie.clip(0, 255).astype(np.uint8), random.poisson(rates)
    return import_recording("cells.zarr", *sources, frame_rate), sources[0], rates


@pytest.mark.parametrize("fault", ["none", "lost", "unknown", "run down", "artefact"])
def test_calibration_finds_the_true_rates_whatever_befalls_the_validation_split(fault):
    torch.manual_seed(0)
    training, validation = 0.5 * torch.randn(2, 6000, 4) + 1
    true_rates = functional.softplus(8 * torch.stack([training, validation]) - 10)
    true_rates /= true_rates[0].mean(dim=0)
    spikes = torch.poisson(true_rates[1] * (0.3 if fault == "run down" else 1))
    if fault == "artefact":
        spikes[100:110, 0] = 500
    elif fault in ("lost", "unknown"):
        spikes[:, :2] = 0 if fault == "lost" else torch.nan
    gains, offsets = gains_and_offsets(training, validation, spikes, is_trace=False)
    rates = functional.softplus(gains * validation + offsets)
    np.testing.assert_allclose(rates.mean(dim=0), true_rates[1].mean(dim=0), rtol=0.02)
    # The artefact has nearly as many spikes as the cell itself.
    tolerance = 0.15 if fault == "artefact" else 0.08
    np.testing.assert_allclose(rates.std(dim=0), true_rates[1].std(dim=0), rtol=tolerance)


def test_a_trace_that_bleaches_keeps_its_swing():
    torch.manual_seed(0)
    training, validation = torch.randn(2, 6000, 3)
    # This gain and offset give the softplus a mean of 1.
    trace = functional.softplus(3 * validation - 0.85) + torch.randn(6000, 3) - 0.6
    gains, offsets = gains_and_offsets(training, validation, trace, is_trace=True)
    np.testing.assert_allclose([gains, offsets + 3.85], 3, rtol=0.1)


def test_a_briefly_trained_convnet_predicts_rates_of_the_right_size():
    data, movie, rates = flickering_cells(2500, 30, delay=1, side=25)
    model = TrainedModel(train("convnet", data=data, history=3, steps=40, batch_size=128))
    predicted, rates = model.predict(movie)[-200:], rates[-200:]
    slopes = [np.polyfit(*pair, 1)[0] for pair in zip(predicted.T, rates.T, strict=True)]
    np.testing.assert_allclose(slopes, 1, atol=0.2)
    np.testing.assert_allclose(predicted.mean(axis=0), rates.mean(axis=0), rtol=0.15)


@pytest.mark.parametrize(("options", "first_lag"), [({}, 0), ({"first_lag": 1}, 1)])
def test_the_papers_models_see_the_current_frame_of_a_slow_movie(options, first_lag):
    data, movie, rates = flickering_cells(1000, 8, delay=0, side=16)
    options = {"data": data, "history": 3, "steps": 2} | options
    model = TrainedModel(train("lstm", **options))
    r = np.corrcoef(model.predict(movie)[3:, 0], rates[3:, 0])[0, 1]
    assert model.first_lag == first_lag and (r < 0.3 if first_lag else r > 0.95)
    assert TrainedModel(train("lstm", "paper", preset="paper", **options)).first_lag == 1


def test_the_papers_models_look_far_enough_back_in_a_fast_movie():
    data, movie, rates = flickering_cells(3000, 300, delay=48, side=16)
    model = TrainedModel(train("lstm", data=data, steps=2))
    r = np.corrcoef(model.predict(movie)[100:, 0], rates[100:, 0])[0, 1]
    assert model.history == 100 and r > 0.9
