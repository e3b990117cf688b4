import numpy as np
import pytest
import torch
from torch.nn import functional

from retina_cli import TrainedModel, import_recording, train
from retina_cli.ganglion.models.calibration import gains_and_offsets


def flickering_cells(frames, frame_rate, delay, side):
    """A recording of an ON and an OFF cell that follow the whole field, and their true rates."""
    random = np.random.default_rng(0)
    light = random.standard_normal(frames)
    movie = 128 + 30 * light[:, None, None] + 10 * random.standard_normal((frames, side, side))
    rates = np.logaddexp(0, 4 * np.outer(np.roll(light, delay), [1, -1]) - 2)
    sources = movie.clip(0, 255).astype(np.uint8), random.poisson(rates)
    return import_recording("cells.zarr", *sources, frame_rate), sources[0], rates


def test_gains_and_offsets_are_found_and_a_cell_without_data_follows_the_others():
    torch.manual_seed(0)
    drive, gains = torch.randn(20_000, 5), torch.tensor([3.0, 4, 5, 4, 1])
    spikes = torch.poisson(functional.softplus(gains * drive - 2))
    found, offsets = gains_and_offsets(
        drive, lambda rates: (rates - spikes * (rates + 1e-9).log())[:, :4].sum()
    )
    np.testing.assert_allclose(found, [3, 4, 5, 4, 4], rtol=0.06)
    np.testing.assert_allclose(offsets, -2, atol=0.2)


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
