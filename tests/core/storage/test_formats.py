"""Stores of each format, which every later release must open. Never remake them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import records, refusal, retina

from retina_cli import Recording, Simulator, TrainedEncoder, TrainedModel, import_recording
from retina_cli.core.storage.manifests import Store
from retina_cli.prosthesis.data.pairs import Pairs

FORMATS = sorted((Path(__file__).parents[2] / "formats").glob("[0-9]*"))
ENCODERS = ("down", "linear", "nn", "inn", "cinn", "e2e", "cinn-tuned")
CELL_MODELS = ("ln", "convnet", "lstm", "ltc", "cfc", "subunit")
# For the commands of format 1 that now mean something else: what differs, and how to ask for it.
OLD_DEFAULTS = {
    "gen-pairs": ("stimuli was independent", "--stimuli independent"),
    "--model linear": ("ridge was 0.01", "--set ridge=0.01"),
    "--model ln": ("first_lag was 1", "--set first_lag=1 --set reach=3.2"),
    "--model subunit": (
        "first_lag was 1",
        "--set first_lag=1 --set rank=2 --set prior=32 --lr 0.016",
    ),
    "--model (e2e|cinn-tuned)": ("exact was True", "--exact"),
    "--model (lstm|ltc|cfc)": ("linear_path was False", "--set linear_path=false"),
    "--model inn": (
        "other settings",
        "--set linear_path=false --set noise=0.3 --set mmd_weight=0.1 --batch-size 512 --lr 0.001",
    ),
    "--model cinn ": (
        "other settings",
        "--set linear_path=false --set noise=0 --set smoothing=0 --batch-size 512",
    ),
}


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, empty_working_folder):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    if request.param.name == "1":
        study, old = Path("study.toml"), "first_lag = 1\nreach = 3.2"  # As the changelog says.
        study.write_text(study.read_text().replace("[fixed]", f"[fixed]\n{old}"))
    return int(request.param.name)


def saved_records(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_stored_runs_give_the_same_outputs(stored):
    for path in Path().iterdir():
        if path.is_dir():
            Store.open(path).check(verify=True)
    pairs, expected = Pairs("pairs.zarr"), np.load("expected.npz")
    stimuli, percepts = pairs.read(slice(None))
    np.testing.assert_allclose(
        Simulator(pairs.patient, pairs.resolution)(stimuli), percepts, atol=1e-4
    )
    for name in ENCODERS:
        found = TrainedEncoder(name).encode(percepts.clip(0, 1))
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-5)
    for name in CELL_MODELS:
        movie = Recording("imported.zarr" if name in CELL_MODELS[1:4] else "recording.zarr").frames
        found = TrainedModel(name).predict(movie[:60])
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-5)


def test_the_kinds_of_run_that_came_with_format_2():
    shutil.copytree(FORMATS[1], ".", dirs_exist_ok=True)
    expected = np.load("expected.npz")
    found = TrainedEncoder("pulsed").encode(expected["pictures"])
    np.testing.assert_allclose(found, expected["pulsed"], rtol=1e-3, atol=1e-5)
    # A search among levels may end a step apart on another processor.
    found = TrainedEncoder("solver").encode(expected["pictures"])
    assert np.abs(found - expected["solver"]).mean() < 0.05
    for run, session in (("sessions", "calcium"), ("colour", "colour")):
        found = TrainedModel(run, session=session).predict(Recording(f"{session}.zarr").frames[:90])
        np.testing.assert_allclose(found, expected[session], rtol=1e-3, atol=1e-4)


def test_stored_runs_get_the_same_scores(stored):
    found = records("eval --targets shapes --limit 20", *ENCODERS)
    found += [record for name in CELL_MODELS for record in records("eval", name)]
    found += records("sweep study.toml -o sweep")
    expected = saved_records("scores.jsonl") + saved_records("sweep.jsonl")
    for ours, theirs in zip(found, expected, strict=True):
        if stored == 2 and theirs["model"] in ("convnet", "lstm", "ltc", "cfc"):
            # These were stored without the option, and get its default.
            theirs["options"] = re.sub(
                r"train_minutes=\S+", r"\g<0> first_lag=1", theirs["options"]
            )
        for key in theirs.keys() - {"config", "patient"}:
            close = isinstance(theirs[key], float)
            assert ours[key] == (pytest.approx(theirs[key], 1e-3, 1e-4) if close else theirs[key])


def test_repeating_a_stored_command_finds_it_finished(stored):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    commands = [Store.open(path).command for path in sorted(Path().iterdir()) if path.is_dir()]
    for command in commands:
        command = command.removeprefix("retina ")
        if stored == 1 and command.startswith(
            "synth"
        ):  # It makes other cells now than it did then.
            assert "population was linear" in refusal(command)
            continue
        for pattern, (difference, flags) in OLD_DEFAULTS.items():
            if stored == 1 and re.search(pattern, command):
                assert difference in refusal(command)
                command += f" {flags}"
        retina(command)
    assert len(commands) == {1: 17, 2: 24}[stored]
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_stored_run_is_a_start_for_a_new_one(stored):
    retina("train --model subunit --from subunit --data recording.zarr --steps 2 -o new")
    ours, theirs = (TrainedModel(name).network.core.state_dict() for name in ("new", "subunit"))
    assert all(ours[name].equal(theirs[name]) for name in theirs)


def test_a_stored_run_is_not_scored_on_what_it_learned(stored):
    lab = np.load("lab.npz")
    movie, counts = lab["movie"], lab["counts"]
    import_recording("again", movie[1:], counts[1:], 30, movie[0], counts[0])
    assert "learned from all" in refusal("eval lstm --data again")
