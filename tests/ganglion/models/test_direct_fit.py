"""What `ln` and `subunit` take from the data, with no option set."""

import known_cells
import numpy as np
import pytest
import torch
from support import manifest

from retina_cli import TrainedModel, evaluate, import_recording, train
from retina_cli.ganglion.models.subunit.blend import subunit_shares

RANDOM = np.random.default_rng(0)
MOVIE = known_cells.noise(RANDOM, 1500, (20, 15))
CELLS = [known_cells.known_cell(RANDOM, MOVIE, 5, "softplus", 8) for _ in range(4)]
RATES = np.column_stack([cell.rate for cell in CELLS])


@pytest.fixture
def data():
    return import_recording("slow.zarr", MOVIE, np.random.default_rng(1).poisson(RATES), 5)


def test_five_minutes_of_slow_noise_are_enough_for_ln(data):
    model = TrainedModel(train("ln", "run", data=data))
    assert model.history <= 5 and manifest("run").facts["steps"] == 0
    for ours, true in zip(model.predict(MOVIE)[-400:].T, RATES[-400:].T, strict=True):
        assert np.corrcoef(ours, true)[0, 1] > 0.95
        assert ours.mean() == pytest.approx(true.mean(), rel=0.1)


def test_gradient_descent_is_kept_only_where_it_helps(data):
    direct = train("ln", "direct", data=data)
    spoiled = train("ln", "spoiled", data=data, steps=5, lr=0.1)
    assert manifest("spoiled").facts["best"]["epoch"] == 0
    assert evaluate(spoiled)[0]["r"] == evaluate(direct)[0]["r"]


def test_an_exponential_link_is_one(data):
    model = TrainedModel(train("ln", data=data, link="exp", steps=20))
    grey = np.full((10, 20, 15), 127.5)
    none, half, whole = (
        np.log(model.predict(grey + contrast * (MOVIE[:10] - grey))[-1]) for contrast in (0, 0.5, 1)
    )
    np.testing.assert_allclose(half, (none + whole) / 2, atol=1e-3)
    assert evaluate(model.run.path)[0]["r"] > 0.7


def test_a_reach_that_is_set_is_kept(data):
    readout = TrainedModel(train("ln", data=data, reach=2)).network.readout()
    images = readout.linear.maps().abs().sum(dim=1).view(-1, 20, 15).numpy()
    for image, cell in zip(images, CELLS, strict=True):
        farthest = np.hypot(*(np.argwhere(image) - cell.centre).T).max()
        assert farthest == pytest.approx(2 * cell.sigma, abs=1)


def test_each_cell_trusts_the_better_prediction_or_both():
    truth, first, second, noise = torch.randn(4, 4000, 1, generator=torch.manual_seed(0))
    linear = torch.hstack([truth, truth + first, truth + first])
    subunits = torch.hstack([truth + second, truth, truth + second])
    recorded = (truth + noise).repeat(1, 3)
    recorded[:100] = torch.nan
    np.testing.assert_allclose(subunit_shares(linear, subunits, recorded), [0, 1, 0.5], atol=0.05)
    assert 0.3 < subunit_shares(linear, linear + 0.01 * second, recorded)[0] < 0.7
