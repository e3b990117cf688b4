from pathlib import Path

import pytest
from PIL import Image
from support import EXAMPLES, kill_when, manifest, records, refusal, retina, start

from retina_cli.core import errors
from retina_cli.studies.spaces import Sweep

GRID = 'model = "ln"\nseeds = [0, 1]\n[fixed]\nsteps = 4\n[grid]\n'


def test_a_killed_sweep_loses_and_repeats_nothing(flicker):
    Path("study.toml").write_text(GRID + "history = [5, 10, 15, 20]")
    kill_when(
        Path("runs/study.partial/trials/000001.json").exists,
        start("sweep study.toml --data", flicker),
    )
    finished = {
        path.parent.name: path.stat().st_mtime_ns
        for path in Path().glob("runs/*/trial-*[0-9]/best*")
    }
    rows = records("sweep study.toml --data", flicker)
    assert sorted((row["history"], row["seed"]) for row in rows) == [
        (h, s) for h in (5, 10, 15, 20) for s in (0, 1)
    ]
    assert len(finished) >= 2
    assert finished == {
        name: Path("runs/study", name, "best.safetensors").stat().st_mtime_ns for name in finished
    }
    assert (
        "r" not in rows[0]
        and rows[0]["val_r"] + rows[1]["val_r"] >= rows[-1]["val_r"] + rows[-2]["val_r"]
    )
    assert records("sweep study.toml --data", flicker) == rows
    assert len(records("eval runs/study")) == 8
    assert "ANOVA p" in retina("sweep study.toml --table --data", flicker)


def test_failed_trials_are_recorded_and_the_sweep_goes_on(pairs):
    Path("study.toml").write_text(
        'model = "cinn"\n[fixed]\nsteps = 5\nhidden = 8\n[grid]\nlr = [-1.0, 1e12, 0.001]'
    )
    good, invalid, diverged = records("sweep study.toml --data", pairs)
    assert [row["status"] for row in (good, invalid, diverged)] == ["finished", "failed", "failed"]
    assert "diverged" in diverged["error"] and "lr = -1" in invalid["error"]
    assert Image.open(retina("plot trials runs/study").strip()).width > 400


def test_a_search_stays_in_its_space_and_prunes(flicker):
    Path("study.toml").write_text(
        'model = "ln"\ntrials = 9\n[fixed]\nepochs = 4\n[space]\n'
        "lr = {low = 1e-5, high = 0.1, log = true}\nhistory = {low = 2, high = 30}"
    )
    rows = records("sweep study.toml --data", flicker)
    assert len({row["lr"] for row in rows}) == 9 and all(2 <= row["history"] <= 30 for row in rows)
    assert (
        min(
            manifest(row["run"]).facts["best"]["epoch"] for row in rows if row["status"] == "pruned"
        )
        < 4
    )


def test_a_budget_in_time_ends_a_search(flicker):
    Path("study.toml").write_text(
        'model = "ln"\nminutes = 0.01\n[fixed]\nsteps = 2\n[space]\nlr = {low = 1e-5, high = 0.1}'
    )
    assert {row["status"] for row in records("sweep study.toml --data", flicker)} <= {
        "finished",
        "pruned",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID, "either [grid] or [space]"),
        (GRID + "steps = [1]", "both fixed and varied"),
        ('[grid]\nmodel = ["ln", "cinn"]', "cannot mix"),
        (GRID + 'model = ["ln", "cfc"]', "at the top and again"),
        ('model = "ln"\n[space]\nlr = [0.1]', "needs a budget"),
        ('model = "ln"\ntrails = 3', "Did you mean 'trials'"),
    ],
)
def test_mistakes_in_the_file(text, cause):
    Path("study.toml").write_text(text)
    assert cause in refusal("sweep study.toml")


def test_the_papers_space_has_table_5s_parameters():
    assert set(Sweep.load(EXAMPLES / "sweeps/table5.toml").distributions()) == {
        "model",
        "history",
        "batch_size",
        "latent",
        "hidden",
        "lr",
        "head_lr",
    }


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert "pip install '.[sweep]'" in refusal("sweep", EXAMPLES / "sweeps/ridge.toml")


def test_a_sweep_follows_every_trials_inputs():
    def sweep(flags=""):
        rows = records(f"sweep study.toml {flags}")
        return {row["patient"]: row["val_mse"] for row in rows}

    Path("study.toml").write_text(
        'model = "down"\n[fixed]\nresolution = 6\n[grid]\npatient = ["a.toml", "b.toml"]'
    )
    Path("a.toml").write_text("rows = 2")
    first = sweep()
    history = Path("runs/study/trial-000-seed0/history.csv").read_bytes()  # It holds timings.
    assert first["b.toml"] is None
    Path("b.toml").write_text("rows = 2")
    assert sweep() == dict.fromkeys(("a.toml", "b.toml"), first["a.toml"])
    Path("b.toml").write_text("rows = 3")
    assert "in trial 1, rows was 2, is now 3" in refusal("sweep study.toml")
    assert sweep("--force")["b.toml"] != first["a.toml"]
    assert Path("runs/study/trial-000-seed0/history.csv").read_bytes() == history
    assert "*" not in retina("sweep study.toml --table").replace("\\*", "")
    assert records("info runs/study --verify")[0]["verified"]
