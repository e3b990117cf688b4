"""Total current, and scores on another patient, field or resolution."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import records, refusal, retina

from retina_cli import Patient, Simulator, TrainedEncoder, evaluate, train
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.evaluation.resampling import PixelGrid, resample

KEYS = {"model": "scoreboard", "rows": 5, "cols": 5, "rho_um": 250, "field_deg": [-4, 4, -4, 4]}
PICTURES = np.random.default_rng(0).random((6, 9, 9), np.float32)


def write(name, **changes):
    Path(name).write_text(
        "\n".join(f"{key} = {value!r}" for key, value in (KEYS | changes).items())
    )
    return name


@pytest.fixture
def run():
    return train(
        "down", "runs/own", patient=write("own.toml"), resolution=9, targets=draw_shapes(20, 0)
    )


def test_resampling_keeps_degrees():
    dot = torch.zeros(1, 5, 5)
    dot[0, 1, 3] = 1  # At (1, 1) degrees.
    source, target = (PixelGrid.of_field(field, 5) for field in ([-2, 2, -2, 2], [0, 4, -1, 3]))
    assert resample(dot, source, target).nonzero().tolist() == [[0, 2, 1]]
    assert resample(torch.ones(1, 5, 5), source, target)[0, 2].tolist() == [1, 1, 0.5, 0, 0]


def test_a_record_names_its_patient_field_and_current(run):
    (record,) = evaluate(run, targets=PICTURES)
    assert (record["patient"], record["field_deg"]) == ("own.toml", "-4 4 -4 4")
    total = TrainedEncoder(run).encode(PICTURES).sum(axis=1).mean()
    assert (record["current"], record["current_unit"]) == (pytest.approx(total), "model units")
    assert evaluate(run, targets=PICTURES, patient="own.toml", resolution=9) == [record]
    assert evaluate(run, targets=PICTURES, field=KEYS["field_deg"])[0]["mse"] == record["mse"]


def test_current_in_microamps_leaves_out_frequency_and_phase():
    patient = Patient(implant="ArgusI", model="biphasic", thresholds_ua=50)
    run = train("down", patient=patient, resolution=9, targets=PICTURES)
    (record,) = evaluate(run, targets=PICTURES)
    total = TrainedEncoder(run).encode(PICTURES)[..., 0].sum(axis=1).mean()
    assert (record["current"], record["current_unit"]) == (pytest.approx(total), "µA")


def test_another_patient_gets_the_part_on_the_runs_field_within_their_limits(run):
    other = write("other.toml", field_deg=[-8, 8, -8, 8], amplitude=[0, 0.2], rho_um=300)
    wide = np.pad(np.pad(PICTURES, [(0, 0), (1, 1), (1, 1)], "edge"), [(0, 0), (3, 3), (3, 3)])
    (record,) = evaluate(run, targets=wide, patient=other, resolution=17)
    percepts = Simulator(other, 17)(TrainedEncoder(run).encode(PICTURES).clip(0, 0.2))
    assert record["mse"] == pytest.approx(np.square(percepts - wide).mean(), rel=1e-5)
    assert (record["patient"], record["field_deg"]) == ("other.toml", "-8 8 -8 8")
    np.save("wide.npy", wide)
    clean = records("robustness --targets wide.npy --patient other.toml --resolution 17")[0]
    assert clean["mse"] == pytest.approx(record["mse"])


def test_arrays_compete_only_on_a_common_field(run):
    dense = write(
        "dense.toml", rows=10, cols=10, pitch_um=250, rho_um=125, field_deg=[-5, 5, -5, 5]
    )
    train("down", "runs/dense", patient=dense, resolution=20, targets=draw_shapes(20, 0))
    command = "eval --table --targets shapes --limit 20"
    assert "**" not in retina(command)
    rows = retina(command + " --field -4 4 -4 4").splitlines()[2:]
    assert len(rows) == 3 and ["dense.toml" in row for row in rows if "**" in row] == [True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rows": 4}, "25 electrodes, and that patient has 20"),
        ({"rows": 1, "cols": 25}, "electrode B1"),
        ({"thresholds_ua": 50}, "currents in µA"),
    ],
)
def test_another_device_is_refused(run, changes, cause):
    message = refusal("eval --patient", write("other.toml", **changes))
    assert cause in message and "--field" in message


def test_options_that_cannot_work_are_refused(run):
    assert "each min below" in refusal("eval --field 4 -4 -4 4", code=2)
    assert "outside the limits" in refusal("eval --resolution 0", code=2)
    assert "--refine" in refusal("eval --exact", code=2)
    assert "own patient" in refusal("eval --optimum --patient own.toml", code=2)
