import numpy as np
import pytest

from retina_cli import import_recording


@pytest.fixture(scope="session")
def flicker(shared):
    """Two cells under a full field: the quickest recording to fit, for tests that fit many."""
    random = np.random.default_rng(0)
    light = random.integers(256, size=1500, dtype=np.uint8)
    drives = np.c_[np.roll(light, 1), 255 - np.roll(light, 2)] / 128 - 1
    return import_recording(shared / "flicker.zarr", light, random.poisson(np.exp(drives)), 100)
