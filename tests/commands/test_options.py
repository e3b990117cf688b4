"""An option is used or refused, and no value or damaged file gives a traceback."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import typer
from support import invoke, manifest, refusal, retina, shell, start, wait_until

from retina_cli import Patient, generate_pairs
from retina_cli.app import app


def test_resolution_alone_keeps_the_folders_patient():
    patient = Patient(implant="ArgusI", amplitude=(0, 1), max_active=4)
    generate_pairs(n=20, patient=patient, resolution=6)
    settings = manifest(retina("train --model down --resolution 8").strip()).settings
    assert (Patient(**settings["patient"]), settings["resolution"]) == (patient, 8)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train --model cinn-tuned --from cinn --hidden 8", "hidden = 16"),
        ("train --model cinn --data pairs --from cinn", "Leave --from out"),
        ("train --model ln --resolution 9", "--resolution does not apply"),
        ("train --model ln --preset paper", "neither paper"),
        ("train --model ln --lr 1 --set lr=2", "--lr is given twice"),
        ("train --model ln --lr 1 --lr 2", "as 1 and 2"),
        ("train --model cfc --overlap 3", "--subsequences"),
        ("train --model e2e --set legibility=1", "--loss legibility"),
        ("plot implant down --patient argus.toml", "one patient"),
        ("plot curves ln --targets shapes", "--targets does not apply"),
        ("plot trials ln --data recording", "--data does not apply"),
        ("report ln --targets shapes", "--targets does not apply"),
        ("eval ln --baseline", "--baseline does not apply"),
        ("eval down --split val", "--split does not apply"),
        ("encode cinn movie.npy -o s.npy --temperature 2", "--samples"),
        ("fields ln -o f.npz --table", "one of them"),
        ("download mnist --key binned", "not apply"),
    ],
)
def test_an_option_with_no_effect_is_refused(command, cause, lab):
    assert cause in refusal(command, code=2)


DRAWN = "shapes.csv --patient round.toml"
BASES = [
    "gen-pairs --n 10 --resolution 4",
    "simulate stimuli.csv --patient round.toml -o out.npy",
    "gen-drawings --electrodes 3 --repeats 1",
    f"fit {DRAWN}",
    "synth --frames 500 --cells 1 --height 4 --width 4",
    "import --stimulus movie.npy --response counts.npy --frame-rate 30",
    "split copy",
    "train --model ln --data recording --steps 1 --history 3",
    "train --model solver --patient round.toml --resolution 6 --targets few.npy",
    "eval down --targets few.npy",
    "compare ln ln",
    "robustness down --targets few.npy",
    "acuity down",
    "encode down movie.npy -o out.npy",
    "encode solver few.npy -o out.csv",
    "predict ln movie.npy -o out.npy",
    "fields ln -o out.npz",
    f"plot fit {DRAWN} -o out.png",
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("base", BASES)
def test_no_value_gives_a_traceback(base, lab):
    shutil.copytree("recording", "copy")
    # Any positive length or count is valid, and would only take long.
    skipped = {"--scheduler", "--output", "--minutes"}
    for option in typer.main.get_command(app).commands[base.split()[0]].params:
        flag = option.opts[0]
        if not flag.startswith("--") or option.is_flag or flag in skipped:
            continue
        words = base.split()
        if flag in words:
            del words[words.index(flag) : words.index(flag) + 2]
        for value in ("", "-1", "nan", "inf", "9" * 30):
            result = invoke([*words, flag, *[value] * option.nargs])
            assert result.exit_code in (0, 1, 2) and (result.exit_code == 0 or result.stderr)
            shutil.rmtree("runs", ignore_errors=True)


@pytest.mark.parametrize(
    ("store", "command"),
    [("ln", "eval copy"), ("cinn", "eval copy --limit 2"), ("recording", "eval ln --data copy")],
)
def test_each_damaged_key_of_a_manifest_is_named_or_harmless(store, command, lab):
    path = manifest(shutil.copytree(store, "copy")).manifest_path
    original, refused = path.read_text(), 0
    for section in (None, "settings", "facts"):
        document = json.loads(original)
        whole = document.get("attributes", document)["retina"]
        table = whole[section] if section else whole
        for key, value in list(table.items()):
            table[key] = [{}]
            path.write_text(json.dumps(document))
            result = invoke(command.split())
            refused += result.stderr.startswith("retina: ")
            table[key] = value
    assert refused > 15


@pytest.mark.parametrize("name", ["best.safetensors", "seen.npz", "history.csv"])
def test_a_changed_byte_in_a_run_is_refused(name, lab):
    path = Path(shutil.copytree("ln", "copy"), name)
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    for command in (
        "report",
        "train --model ln --data recording --steps 6 --batch-size 64 --history 12 -o",
    ):
        assert f"{name} missing or changed" in refusal(command, "copy")


def test_an_unexpected_error_is_one_line(monkeypatch):
    monkeypatch.delenv("RETINA_DEBUG")
    monkeypatch.setattr("retina_cli.core.storage.inspection.describe", None)
    assert "RETINA_DEBUG=1" in refusal("info anything")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("delay", [0, 0.05, 0.3, 1])
def test_ctrl_c_during_start_up_is_quiet(delay):
    process = start(
        "train --model e2e", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    # Python itself is up once it loads the first compiled module that only we ask for.
    wait_until(lambda: "_pydantic_core" in Path(f"/proc/{process.pid}/maps").read_text(), process)
    time.sleep(delay)
    process.send_signal(signal.SIGINT)
    assert process.communicate() == ("", "") and process.returncode == 130


def test_nothing_slow_comes_before_the_handler_of_ctrl_c():
    loaded = shell(sys.executable, "-c", "import sys, retina_cli.__main__; print(*sys.modules)")
    assert "typer" not in loaded.split()
