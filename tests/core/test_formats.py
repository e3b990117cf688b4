"""Stores of each released format, which every later release must open. Never remake them."""

from pathlib import Path

import numpy as np
import pytest

from retina_cli import Recording, Simulator, TrainedEncoder, TrainedModel
from retina_cli.core.stores import Store
from retina_cli.prosthesis.pairs import Pairs

FORMATS = sorted((Path(__file__).parents[1] / "formats").glob("[0-9]*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_stored_data_keeps_opening(folder):
    for path in folder.iterdir():
        if path.is_dir():
            Store.open(path).check(verify=True)
    pairs, recording = Pairs(folder / "pairs.zarr"), Recording(folder / "recording.zarr")
    stimuli, percepts = pairs.read(slice(None))
    np.testing.assert_allclose(
        Simulator(pairs.patient, pairs.resolution)(stimuli), percepts, atol=1e-4
    )
    expected = np.load(folder / "expected.npz")
    for name in expected:
        if name in ("cinn", "e2e"):
            found = TrainedEncoder(folder / name).encode(percepts.clip(0, 1))
        else:
            found = TrainedModel(folder / name).predict(recording.frames[:60])
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-5)
