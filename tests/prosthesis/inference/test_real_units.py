"""Stimuli in microamps: as files, as ONNX and as pulse2percept's pulse trains."""

import json
import os
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from pulse2percept.implants.retina import ArgusI
from pulse2percept.models.retina import BiphasicAxonMapSpatial
from support import refusal, retina

from retina_cli import Patient, Simulator, TrainedEncoder, train
from retina_cli.core.storage.outputs import Output
from retina_cli.core.training.onnx import agrees
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.inference.preview import preview_writer
from retina_cli.prosthesis.inference.stimulus_tables import csv_writer, open_stimuli

RESOLUTION = 12
NAMES = list(map(str, ArgusI().electrode_names))
THRESHOLDS = np.linspace(30, 60, 16)
DEVICE = {
    "implant": "ArgusI",
    "rho_um": 300,
    "thresholds_ua": dict(zip(NAMES, THRESHOLDS.tolist(), strict=True)),
    "amplitude": (0, 150),
    "levels": 16,
    "max_total": 330,
    "max_active": 5,
    "dead": ["B2"],
    "max_charge_density": 0.06,
}
PATIENTS = {
    "biphasic": {"frequency_hz": (10, 50), "phase_ms": (0.3, 0.9), "lambda_um": 500},
    "scoreboard": {"phase_ms": 0.45},
}
TARGETS = draw_shapes(3, 0)


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("microamps")

    @cache
    def run(encoder, model):
        patient = Patient(model=model, **DEVICE, **PATIENTS[model])
        options = {"patient": patient, "resolution": RESOLUTION, "targets": draw_shapes(12, 1)}
        if encoder != "down":
            options |= {"steps": 5, "batch_size": 16, "hidden": 16}
        return train(encoder, folder / f"{encoder}-{model}", **options)

    return run


@pytest.mark.parametrize("encoder", ["down", "solver"])
def test_the_default_model_gets_no_current_below_threshold(encoder):
    patient = Patient(implant="ArgusI", rho_um=300, thresholds_ua=40)
    run = train(encoder, "run", patient=patient, resolution=8, targets=draw_shapes(12, 1))
    stimuli = TrainedEncoder(run).encode(TARGETS)
    assert stimuli[stimuli != 0].min() == 40


def patient_file(model):
    path = Path(f"{model}.toml")
    path.write_text(f'implant = "ArgusI"\nmodel = "{model}"\nthresholds_ua = 40')
    return path


@pytest.mark.parametrize(
    ("model", "endings"), [("biphasic", ["_ua", "_hz", "_ms"]), ("scoreboard", ["_ua"])]
)
def test_files_name_their_units_and_simulate_reads_them(run_of, model, endings):
    np.save("targets.npy", TARGETS)
    patient = patient_file(model)
    for kind in ("csv", "npy"):
        retina(f"encode -o s.{kind} --preview {kind}.png", run_of("down", model), "targets.npy")
        retina(f"simulate s.{kind} -o {kind}.npy --resolution 9 --patient {patient}")
    table, stimuli = pd.read_csv("s.csv"), np.load("s.npy")
    assert list(table)[2:] == [name + ending for name in NAMES for ending in endings]
    np.testing.assert_allclose(table.iloc[:, 2:], stimuli.reshape(3, -1), rtol=1e-6)
    expected = Simulator(patient, 9)(stimuli)
    assert expected.max() > 0
    for kind in ("csv", "npy"):
        np.testing.assert_allclose(np.load(f"{kind}.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("endings", "model", "message"),
    [
        ([""], "scoreboard", "is in arbitrary units, and this patient takes µA, in"),
        (["_ua"], "biphasic", "is in µA, and this patient takes µA, Hz, ms, in"),
        (["_ua", "_hz", "_ms"], "scoreboard", "is in µA, Hz, ms, and this patient takes µA, in"),
        (["_ua"], None, "is in µA, and this patient takes arbitrary units, in"),
        (["_ma"], "scoreboard", "no column for A1_ua"),
    ],
)
def test_a_table_in_other_units_is_refused(endings, model, message):
    pd.DataFrame({name + ending: [1] for name in NAMES for ending in endings}).to_csv("s.csv")
    patient = patient_file(model) if model else "paper"
    assert message in refusal(f"simulate s.csv -o p.npy --patient {patient}")


def test_samples_keep_their_units_and_the_first_is_previewed(run_of):
    encoder = TrainedEncoder(run_of("down", "biphasic"))
    targets = np.ones((3, RESOLUTION, RESOLUTION))
    stimuli = np.stack([encoder.encode(0 * targets), encoder.encode(targets)], axis=1)
    with Path("s.csv").open("w") as file:
        csv_writer(file, encoder.patient, samples=True)(stimuli, [("a", 0), ("a", 1), ("a", 2)])
    np.testing.assert_allclose(
        open_stimuli(Path("s.csv"), encoder.patient)[:], stimuli.reshape(6, 16, 3), rtol=1e-6
    )
    with preview_writer(Output(Path("p.png")), [], "", encoder) as show:
        show(targets[:1], stimuli[:1], np.ones(1))
    with Image.open("p.png") as sheet:
        assert np.asarray(sheet)[112, [112, 336]].tolist() == [255, 0]


@pytest.mark.parametrize("model", PATIENTS)
@pytest.mark.parametrize("encoder", ["down", "e2e"])
def test_onnx_breaks_no_limit(run_of, encoder, model):
    retina("export -o e.onnx", run_of(encoder, model))
    session, pulsed = onnxruntime.InferenceSession("e.onnx"), model == "biphasic"
    units = json.loads(session.get_modelmeta().custom_metadata_map["units"])
    assert units == (["uA", "Hz", "ms"] if pulsed else ["uA"])
    random, shape = np.random.default_rng(0), (200, RESOLUTION, RESOLUTION)
    blanks = np.linspace(0, 1, 200)[:, None, None] * np.ones(shape)
    noise = random.random(shape)
    targets = np.concatenate([blanks, noise, noise < blanks, random.normal(0, 50, shape)])
    (stimuli,) = session.run(None, {"targets": targets.astype(np.float32)})
    stimuli = stimuli.astype(float)
    amplitudes, phases = (stimuli[..., 0], stimuli[..., 2]) if pulsed else (stimuli, 0.45)
    assert amplitudes.min() == 0 and 30 < amplitudes.max() <= 150
    assert (amplitudes % 10 == 0).all()
    assert 250 < amplitudes.sum(axis=1).max() <= 330
    assert (amplitudes > 0).sum(axis=1).max() <= 5
    assert not amplitudes[:, NAMES.index("B2")].any()
    areas_cm2 = np.array([np.pi * each.radius**2 for each in ArgusI().electrode_objects]) / 1e8
    assert (amplitudes * phases / 1e6 / areas_cm2).max() <= 0.06
    if pulsed:
        assert ((amplitudes == 0) | (amplitudes >= THRESHOLDS)).all()
        assert ((stimuli[..., 1:] >= [10, 0.3]) & (stimuli[..., 1:] <= [50, 0.9])).all()


def test_a_high_frequency_hides_no_error_of_export():
    expected = np.tile([20.0, 5000, 0.45], (10, 10, 1))
    assert agrees(expected * 1.0001, expected)
    for quantity in range(3):
        found = expected.copy()
        found[:2, 0, quantity] *= 1.1
        assert not agrees(found, expected)


def test_pulse2percept_sees_what_we_see(run_of):
    encoder = TrainedEncoder(run_of("e2e", "biphasic"))
    xmin, xmax, ymin, ymax = encoder.patient.layout.field
    with warnings.catch_warnings(action="ignore"):
        theirs = BiphasicAxonMapSpatial(
            ArgusI(),
            rho=300,
            lam=500,
            xrange=(xmin, xmax),
            yrange=(ymin, ymax),
            step=((xmax - xmin) / (RESOLUTION - 1), (ymax - ymin) / (RESOLUTION - 1)),
            meridian_blend=0,
            ignore_pickle=True,
            axon_pickle=os.devnull,
        ).build()
    stimuli = encoder.encode(TARGETS, filter="invert", video=True)
    ours = Simulator(encoder.patient, RESOLUTION)(stimuli)
    trains = encoder.stimulus(TARGETS, filter="invert")
    assert [each.duration for each in trains] == [1000] * 3 and ours.max() > 0
    found = [theirs.predict_percept(each).data[..., 0] for each in trains]
    np.testing.assert_allclose(found, ours, atol=1e-4 * ours.max())
    single = theirs.predict_percept(encoder.stimulus(TARGETS[0], filter="invert"))
    np.testing.assert_allclose(single.data[..., 0], ours[0], atol=1e-4 * ours.max())
    dark = TrainedEncoder(run_of("down", "biphasic")).stimulus(np.zeros((9, 9)))
    assert not theirs.predict_percept(dark).data.any()


def test_any_patient_in_microamps_gets_pulse_trains(run_of):
    encoder = TrainedEncoder(run_of("down", "scoreboard"))
    amplitudes, trains = encoder.encode(np.ones((9, 9))), encoder.stimulus(np.ones((9, 9)))
    assert list(trains.electrodes) == [NAMES[on] for on in np.flatnonzero(amplitudes)]
    np.testing.assert_allclose(trains.data.max(axis=1), amplitudes[amplitudes > 0])
    assert (trains.data.argmin(axis=1) < trains.data.argmax(axis=1)).all()
