import gc
import os
import shutil
import tempfile
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# The libraries hold millions of objects, and each search for cycles among them is slow.
gc.set_threshold(50_000)


def pytest_configure(config):
    """Start from a cold cache, which parallel workers inherit and share."""
    if hasattr(config, "workerinput"):
        return
    if config.getoption("numprocesses", None):
        # Set here, since a worker has loaded numpy by the time that it gets this far.
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["RETINA_DEBUG"] = "1"  # An unexpected error must fail a test, not pass as a refusal.
    os.environ["RETINA_CACHE"] = folder = tempfile.mkdtemp(prefix="retina-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_gpu(monkeypatch):
    """For a test that compares bits. A GPU adds numbers up in another order each time."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared é")


@pytest.fixture(scope="session")
def pairs(shared):
    from retina_cli import generate_pairs

    return generate_pairs(shared / "pairs.zarr", 3000, resolution=9)


@pytest.fixture(scope="session")
def recording(shared):
    from retina_cli import synthesize

    return synthesize(shared / "retina.zarr", cells=4, frames=2000, height=26, width=30)


@pytest.fixture(scope="session")
def trained(shared, request):
    """A briefly trained run of any model, made once."""
    from retina_cli import train
    from retina_cli.ganglion.models import MODELS

    @cache
    def run(model):
        if model in MODELS:
            options = {
                "data": request.getfixturevalue("recording"),
                "steps": 6,
                "batch_size": 64,
                "history": 12,
            }
        else:
            options = {"data": request.getfixturevalue("pairs")}
            if model not in ("down", "linear", "solver"):
                options |= {"steps": 20, "batch_size": 64, "hidden": 16}
            if model == "cinn-tuned":
                options["start_from"] = run("cinn")
        return train(model, shared / "runs" / model, **options)

    return run


@pytest.fixture
def server(monkeypatch):
    from support import FileServer

    with FileServer() as running:
        monkeypatch.setenv("RETINA_MIRROR", running.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield running
