"""Cells that answer within the frame, to a movie in colour."""

import numpy as np
import onnxruntime
import pytest
from support import records, refusal, retina

from retina_cli import Recording, TrainedModel, import_recording, train

RANDOM = np.random.default_rng(0)
MOVIE = RANDOM.integers(0, 256, (3000, 4, 5, 3), np.uint8)
CONTRAST = MOVIE[:, 2, 3] / 127.5 - 1
# The first cell is opponent, and the second adds two colours after it has rectified each.
OPPONENT = np.exp(1.2 * CONTRAST[:, 0] - 0.8 * CONTRAST[:, 2])
RECTIFYING = 0.2 + 4 * np.maximum(CONTRAST[:, 1:], 0).sum(axis=1)
RATES = np.stack([OPPONENT, RECTIFYING], axis=1)
COUNTS = RANDOM.poisson(RATES)


@pytest.fixture
def data():
    return Recording(import_recording("colour.zarr", MOVIE, COUNTS, 10, channel_axis="last"))


def test_fields_have_the_colours_and_the_current_frame(data):
    cells = records("fields", data.path)
    places = [[cell[key] for key in ("row", "column", "peak_ms")] for cell in cells]
    np.testing.assert_allclose(places, [[2, 3, 0]] * 2, atol=0.25)
    weights = [[cell[f"weight_{channel}"] for channel in range(3)] for cell in cells]
    np.testing.assert_allclose(weights, [[1, 0, -0.8 / 1.2], [0, 1, 1]], atol=0.12)
    assert [(cell["polarity"], cell["opponent"]) for cell in cells] == [("ON", True), ("ON", False)]


@pytest.mark.parametrize("name", ["ln", "subunit"])
def test_a_colour_model_learns_predicts_streams_and_exports(name, data):
    model = TrainedModel(train(name, "run", data=data, history=3, steps=70))
    rates, close = model.predict(data), {"rtol": 1e-3, "atol": 1e-4}
    for ours, theirs in zip(rates[-300:].T, RATES[-300:].T, strict=True):
        assert np.corrcoef(ours, theirs)[0, 1] > 0.88
    movie, rates = MOVIE[:30], rates[:30]
    np.save("first.npy", np.moveaxis(movie, 3, 1))
    for same in (movie, "first.npy"):
        np.testing.assert_allclose(model.predict(same), rates, **close)
    np.testing.assert_allclose(list(map(model.stream(), movie)), rates, **close)
    retina("export run -o model.onnx")
    windows = np.stack([movie[:3], movie[1:4]]).astype("f4")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"windows": windows})
    np.testing.assert_allclose(exported, rates[2:4], **close)
    assert "Leave --channel out" in refusal("predict run first.npy --channel 1 -o x.npy", code=2)


def test_a_full_field_movie_needs_no_frame_axes():
    data = import_recording("flat", MOVIE[:, 2, 3], COUNTS, 10, channel_axis="last")
    model = TrainedModel(train("subunit", data=data, history=3, steps=5))
    rates = model.predict(MOVIE[:20, 2, 3])
    np.testing.assert_allclose(list(map(model.stream(), MOVIE[:20, 2, 3])), rates, rtol=1e-3)


def test_grey_models_take_one_channel(data):
    message = refusal("train --model lstm --data", data.path)
    assert "colour" in message and "subunit or ln" in message and "--channel" in message
    grey = import_recording("grey", MOVIE, COUNTS, 10, channel=2, channel_axis="last")
    model = TrainedModel(train("ln", "run", data=grey, history=3, steps=5))
    np.testing.assert_array_equal(model.predict(data, channel=2), model.predict(grey))
    assert "--channel" in refusal("predict run colour.zarr -o x.npy")
    assert "colour channels" in refusal("train --model subunit --data grey --data colour.zarr")
