import numpy as np
import pytest
from support import records

from retina_cli import import_recording, train


@pytest.mark.parametrize("seed", range(3))
def test_cells_that_saturate_keep_their_polarity(seed):
    random = np.random.default_rng(seed)
    movie = random.integers(0, 2, (3000, 6, 8), np.uint8)
    drive = np.roll(2.0 * movie[:, 2, 1:7] - 1, 2, axis=0) * [1, -1, 1, -1, 1, -1]
    train("ln", "run", data=import_recording("r", movie, random.poisson(np.exp(drive - 1)), 30))
    assert [cell["polarity"] for cell in records("fields run")] == ["ON", "OFF"] * 3
