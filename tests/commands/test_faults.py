"""Every writing command, cut off at random moments or short of room, and then repeated."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import child, start

from retina_cli.core.storage.manifests import Store

KILLS = 8
COMMANDS = {
    "gen-pairs --n 30k --resolution 9": "out",
    "simulate stimuli.npy --resolution 9": "out.npy",
    "gen-drawings --electrodes 3 --repeats 2": "out",
    "synth --frames 3000 --cells 2 --height 20 --width 20": "out",
    "import --stimulus movie.npy --response counts.npy --frame-rate 30": "out",
    "train --model nn --steps 8 --batch-size 64 --data pairs": "out",
    "train --model ln --steps 30 --data recording": "out",
    "sweep study.toml --data recording": "out",
    "encode down movie.npy": "out.csv",
    "predict ln movie.npy": "out.npy",
    "fields ln": "out.npz",
    "table records.jsonl": "out.md",
    "plot curves ln": "out.png",
    "report ln": "out.html",
    "export ln": "out.onnx",
}


@pytest.fixture(scope="module")
def processes():
    """Forks of a process that has the libraries loaded, so that a kill meets our own code."""
    context = multiprocessing.get_context("forkserver")
    modules = [
        "app",
        "studies.report",
        "studies.sweeps",
        "ganglion.evaluation.figures.report",
        "ganglion.training",
        "prosthesis.training",
    ]
    context.set_forkserver_preload(
        ["torch._dynamo", "onnxscript", "optuna", *(f"retina_cli.{name}" for name in modules)]
    )
    return context


@pytest.fixture
def inputs(pairs, recording, trained):
    for name, source in {
        "pairs": pairs,
        "recording": recording,
        "down": trained("down"),
        "ln": trained("ln"),
    }.items():
        Path(name).symlink_to(source)
    numbers = np.random.default_rng(0)
    np.save("stimuli.npy", numbers.random((5000, 81)))
    np.save("movie.npy", numbers.integers(256, size=(2000, 26, 30), dtype=np.uint8))
    np.save("counts.npy", numbers.poisson(1, (2000, 3)))
    Path("records.jsonl").write_text('{"model": "a", "r": 0.5}\n' * 200)
    Path("study.toml").write_text('model = "ln"\n[fixed]\nsteps = 2\n[grid]\nhistory = [3, 4]')


def content(path):
    """What must be the same however often the command was cut off. Timings may differ."""
    if not Path(path).is_dir():
        return Path(path).read_bytes()
    store = Store.open(path)
    store.check(verify=True)
    return {
        name: value
        for name, value in store.files.items()
        if not name.endswith(("history.csv", "settings.json"))
    }


@pytest.mark.parametrize(("command", "output"), COMMANDS.items())
def test_a_repeat_completes_what_was_cut_off(command, output, inputs, processes):
    def launch(size_limit=None):
        process = processes.Process(
            target=child, args=(Path.cwd(), f"{command} -o {output}", size_limit)
        )
        process.start()
        return process

    def remove():
        shutil.rmtree(output) if Path(output).is_dir() else Path(output).unlink()

    process, started = launch(), time.monotonic()
    process.join()
    duration, expected = min(time.monotonic() - started, 1.5), content(output)
    remove()

    (process := launch(size_limit=300)).join()
    assert process.exitcode == 1 and not Path(output).exists()
    assert "Traceback" not in Path("stderr").read_text()

    chance = random.Random(command)
    for turn in range(KILLS + 1):
        process = launch()
        process.join(chance.uniform(0.05, 1) * duration)
        if process.is_alive():
            os.kill(process.pid, signal.SIGKILL if turn else signal.SIGINT)
        process.join()
        if Path(output).exists():
            assert content(output) == expected
            remove()
    launch().join()
    assert content(output) == expected
    assert not list(Path().glob("*.partial*"))


def test_a_closed_pipe_is_quiet(trained):
    process = start("info", trained("down"))
    process.stdout.close()
    assert process.stderr.read() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
@pytest.mark.parametrize(
    "command",
    [
        "gen-pairs --n 1e12",
        "gen-pairs --resolution 100000",
        "synth --frames 1e12",
        "synth --cells 1000000",
        "synth --height 100000",
    ],
)
def test_sizes_past_the_limits_are_refused_within_little_memory(command):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    message = start(command, preexec_fn=cap).communicate()[1]
    assert "limit" in message or "GB of disk" in message
    assert len(message.splitlines()) == 1
