"""Every writing command, killed, interrupted or short of room, and then repeated.

A kill leaves the files as they were at that moment. So one run, in which they are copied before
every change, shows what any kill would leave. Real signals meet `gen-pairs`, `train` and `sweep`
in the tests of those.
"""

import os
import random
import resource
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from support import invoke, refusal, retina, start

from retina_cli.core.storage.manifests import Store

DRAWN = "shapes.csv --patient round.toml"
COMMANDS = {
    "gen-pairs --n 100 --resolution 9": "out",
    "gen-pairs --n 20 --resolution 4 --patient pulsed.toml": "out",
    "simulate stimuli.npy --resolution 9": "out.npy",
    "simulate stimuli.csv --patient round.toml": "out.npy",
    "gen-drawings --electrodes 3 --repeats 1": "out",
    f"fit {DRAWN}": "out.toml",
    "fit --ratings ratings.csv --patient pulsed.toml": "out.toml",
    "synth --frames 600 --cells 2 --height 10 --width 10": "out",
    "import --stimulus movie.npy --response counts.npy --frame-rate 30": "out",
    "import --stimulus movie.npy --spikes spikes.csv --frame-rate 30": "out",
    "train --model nn --steps 4 --batch-size 64 --hidden 4 --data pairs --targets few.npy": "out",
    "train --model solver --patient round.toml --resolution 6 --targets few.npy": "out",
    "train --model ln --steps 4 --history 3 --data recording": "out",
    "sweep study.toml --data recording": "out",
    "encode down movie.npy": "out.csv",
    "encode solver few.npy --video --preview out.png": "out.npy",
    "encode down few.npy --preview out.mp4": "out.csv",
    "predict ln movie.npy": "out.npy",
    "fields ln": "out.npz",
    "fields recording --types": "out.npz",
    "table records.jsonl": "out.md",
    "plot curves ln": "out.png",
    f"plot fit {DRAWN}": "out.svg",
    "report down --targets few.npy": "out.html",
    "export down": "out.onnx",
}
# How many of the moments at which a folder is unfinished are resumed from.
RESUMED = 3
CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")
watchers, watching = [], threading.Lock()


def _audit(event, arguments):
    if watchers and (event in CHANGES or (event == "open" and arguments[2] & os.O_ACCMODE)):
        with watching:  # zarr writes from threads of its own.
            for watcher in watchers:
                watcher(arguments[0])


sys.addaudithook(_audit)


@contextmanager
def before_each_change(watcher):
    watchers.append(watcher)
    try:
        yield
    finally:
        watchers.clear()


@contextmanager
def full_disk():
    """Writes past the first bytes of a file fail."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (150, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def outputs():
    return [*Path().glob("out*"), *Path().glob(".out*")]


def snapshot():
    """The bytes of every output and draft. A folder has None."""
    files = {}
    for top in outputs():
        for path in [top, *top.rglob("*")]:
            with suppress(FileNotFoundError):
                files[path] = None if path.is_dir() else path.read_bytes()
    return files


def restore(files):
    for path in outputs():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, written in files.items():
        path.mkdir() if written is None else path.write_bytes(written)


def content(path):
    """What must be the same however often the command was cut off. Timings may differ."""
    if not path.is_dir():
        return path.read_bytes()
    store = Store.open(path)
    store.check(verify=True)
    return {
        name: value
        for name, value in store.files.items()
        if not name.endswith(("history.csv", "settings.json"))
    }


def finished():
    return {path.name: content(path) for path in outputs() if ".partial" not in path.name}


def what_kills_would_leave(command):
    """Run it. Besides the moments between changes, these hold each new file half written."""
    moments, last_changed = [{}], None

    def note(changing):
        nonlocal last_changed
        now = snapshot()
        if (written := now.get(last_changed)) and written != moments[-1].get(last_changed):
            moments.append(now | {last_changed: written[: len(written) // 2]})
        if now != moments[-1]:
            moments.append(now)
        last_changed = Path(os.path.relpath(str(changing)))

    with before_each_change(note):
        retina(command)
    return moments[1:]


def press_ctrl_c(command):
    """As soon as a draft holds anything."""

    def press(_):
        if threading.current_thread() is threading.main_thread() and any(snapshot().values()):
            watchers.clear()
            raise KeyboardInterrupt

    with before_each_change(press):
        retina(command, code=130)


@pytest.mark.parametrize(("command", "output"), COMMANDS.items())
def test_a_repeat_completes_what_was_cut_off(command, output, lab, monkeypatch, without_gpu):
    monkeypatch.setattr("retina_cli.prosthesis.data.pairs.CHUNK_BYTES", 2000)
    command += f" -o {output}"
    moments = what_kills_would_leave(command)
    expected, is_folder = finished(), Path(output).is_dir()
    assert output in expected and len(outputs()) == len(expected)
    for moment in moments:
        restore(moment)
        assert finished().items() <= expected.items()

    restore({})
    with full_disk():
        message = refusal(command)
    assert "too large" in message and not finished()

    # A single file is not resumed, so one repeat shows that its draft is no obstacle.
    resumed = moments[-1:]
    if is_folder:
        press_ctrl_c(command)
        assert not finished()
        resumed = [snapshot(), *random.Random(command).sample(moments, RESUMED)]
    for moment in resumed:
        restore(moment)
        retina(command)
        assert finished() == expected and len(outputs()) == len(expected)


def test_ctrl_c_leaves_no_draft_of_a_file(lab):
    press_ctrl_c("encode down few.npy -o out.csv --preview out.png")
    assert not outputs()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_records_that_cannot_be_written_are_a_failure(lab):
    with Path("/dev/full").open("w") as full:
        process = start("table records.jsonl", stdout=full)
    assert process.communicate()[1] == "retina: No space left on device.\n"
    assert process.returncode == 1


def test_a_closed_pipe_is_quiet(trained):
    process = start("info", trained("down"))
    process.stdout.close()
    assert process.stderr.read() == ""


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("stimuli.csv", "simulate stimuli.csv --patient round.toml -o out.npy --force"),
        ("shapes.csv", f"fit {DRAWN} --fix x,y,rotation"),
        ("ratings.csv", "fit --ratings ratings.csv --patient pulsed.toml"),
    ],
)
def test_an_odd_cell_is_refused_or_gives_finite_numbers(name, command, lab):
    header, first, *rows = Path(name).read_text().splitlines()
    cells, refused = first.split(","), 0
    for at in range(len(cells)):
        for odd in ("", "-1", "0", "inf", "1e-320", "1e38", "1e300", '"é'):
            row = ",".join([*cells[:at], odd, *cells[at + 1 :]])
            Path(name).write_text("\n".join([header, row, *rows]), encoding="utf-8")
            if (result := invoke(command.split())).exit_code:
                refused += 1
                assert result.stderr.splitlines()[-1].startswith("retina: "), row
            elif "out.npy" in command:
                assert np.isfinite(np.load("out.npy")).all(), row
            else:
                assert '"value": null' not in result.stdout, row
    assert len(cells) < refused < 8 * len(cells)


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
