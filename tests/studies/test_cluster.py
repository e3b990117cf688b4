import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client
from support import manifest, records, refusal, retina

from retina_cli.core.training import cluster as module
from retina_cli.prosthesis.data import pairs


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two workers, on loopback, in a folder of their own."""
    folder = tmp_path_factory.mktemp("dask")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"

    def dask(command):
        words = f"{command} --no-dashboard --dashboard-address 127.0.0.1:0".split()
        # An idle Dask process would spend its time watching itself.
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
        }
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *words],
            cwd=folder,
            env=environment,
            stderr=subprocess.DEVNULL,
        )

    processes = [dask(f"scheduler --host {address}")]
    processes += [
        dask(f"worker {address} --host 127.0.0.1 --nthreads 1 --no-nanny") for _ in range(2)
    ]
    try:
        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_seeds_and_sweeps_run_on_workers(cluster, flicker):
    Path("data").mkdir()
    Path("data/recording.zarr").symlink_to(flicker)
    printed = retina("train --model ln --steps 3 --seeds 2 --scheduler", cluster[0])
    assert sorted(printed.split()) == ["runs/ln-seed0", "runs/ln-seed1"]
    assert "±" in retina("eval --table")
    Path("study.toml").write_text(
        'model = "ln"\n[fixed]\nsteps = 2\n[grid]\nhistory = [5, 10, 900]'
    )
    assert [row["status"] for row in records("sweep study.toml --scheduler", cluster[0])] == [
        "finished",
        "finished",
        "failed",
    ]


def test_a_worker_that_cannot_see_the_output_is_named(cluster):
    # This path leads each process to its own working folder.
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs /proc")
    with pytest.raises(module.RetinaError, match=r"tcp://127.0.0.1.* cannot see"):
        next(module.run_tasks([os.getpid], cluster[0], Path("/proc/self/cwd/out")))


def test_pairs_survive_a_killed_worker(cluster, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(pairs, "CHUNKS_PER_SHARD", 1)
    command, ended = "gen-pairs --n 12k", []
    retina(f"{command} -o local")

    def killing_after_the_first(*arguments, **options):
        for result in module.run_tasks(*arguments, **options):
            workers[0].kill()
            ended.append(result)
            yield result

    monkeypatch.setattr(pairs, "run_tasks", killing_after_the_first)
    assert retina(f"{command} -o remote --scheduler", address) == "remote\n" and len(ended) > 8
    assert manifest("remote").files == manifest("local").files


def test_an_unreachable_scheduler(monkeypatch):
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No Dask scheduler" in refusal(
            "gen-pairs --n 10 --scheduler", f"127.0.0.1:{deaf.getsockname()[1]}"
        )
