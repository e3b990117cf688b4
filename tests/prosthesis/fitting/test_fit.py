import os
import tomllib
import warnings
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pulse2percept.implants.retina import ArgusII
from pulse2percept.models.retina import AxonMapSpatial
from support import records, refusal, retina

from retina_cli import (
    Patient,
    PatientFit,
    RetinaError,
    Simulator,
    TorchSimulator,
    generate_drawings,
)
from retina_cli.prosthesis.fitting import prediction
from retina_cli.prosthesis.fitting.calibration import Calibration
from retina_cli.prosthesis.fitting.drawings import read_drawings
from retina_cli.prosthesis.fitting.ink import find_ink
from retina_cli.prosthesis.fitting.shapes import X, Y, difference, mirrored
from retina_cli.prosthesis.patient.plausible import PlausiblePatients

KEYS = ("rho_um", "lambda_um", "x_um", "y_um", "rotation_deg")
PULSES = {"model": "biphasic", "thresholds_ua": 50}


@pytest.fixture(scope="module")
def folder(shared):
    return generate_drawings(shared / "drawings", electrodes=14, repeats=4, seed=1)


@pytest.fixture(scope="module")
def people(folder):
    return Patient.load(folder / "truth.toml"), Patient.load(folder / "start.toml")


@pytest.fixture(scope="module")
def drawings(folder, people):
    return read_drawings(folder / "drawings.csv", people[1], (60, 45))


def assert_near(found, truth):
    found, truth = (np.array([each[key] for key in KEYS]) for each in (found, truth.as_keys()))
    # Two degrees of gaze, taken for the place, would be 560 microns.
    assert (abs(found - truth) < [0.1 * truth[0], 0.2 * truth[1], 420, 250, 5]).all()


@pytest.mark.parametrize("eye", ["right", "left"])
def test_predicted_shapes_are_those_of_pulse2percepts_percepts(eye):
    x_um, electrodes = -1500 if eye == "right" else 1500, np.array([0, 7, 24, 35, 52, 59])
    with warnings.catch_warnings(action="ignore"):
        model = AxonMapSpatial(
            ArgusII(eye=eye),
            rho=300,
            lam=900,
            xrange=(-24.9, 24.9),
            yrange=(-19.9, 19.9),
            step=0.2,
            implant_position=(x_um, 200),
            implant_rotation=-30,
            meridian_blend=0,
            ignore_pickle=True,
            axon_pickle=os.devnull,
        ).build()
    theirs, screen = [], np.array([50.0, 40])
    for name in np.array(model.implant.electrode_names)[electrodes]:
        percept = model.predict_percept({name: 1}).data[..., 0]
        ink = Image.fromarray(percept > percept.max() / np.sqrt(np.e)).convert("L")
        theirs.append(find_ink(ink, screen).shape(screen))
    keys = {"x_um": x_um, "y_um": 200, "rotation_deg": -30, "rho_um": 300, "lambda_um": 900}
    predict = prediction.Predictor(Patient(implant="ArgusII", eye=eye, **keys), np.array(theirs), 5)
    gaps = difference(predict(predict.start, electrodes, np.ones((6, 3))), np.array(theirs))
    gaps[:, 4] *= np.array(theirs)[:, 3]  # The rounder it is, the less its orientation means.
    assert np.abs(gaps).max() < 0.1 and np.abs(gaps.mean(axis=0)).max() < 0.035


def test_the_command_finds_the_patient_and_writes_an_ordinary_file(folder, people):
    Path("lab").mkdir()
    Path("lab/t.csv").write_text(
        "name,threshold_ua\n" + ",70\n".join([*people[0].layout.names, ""])
    )
    start = (folder / "start.toml").read_text() + '# Jane Doe\nthresholds_ua = "t.csv"\n'
    Path("lab/start.toml").write_text(start)
    command = "fit --patient lab/start.toml --screen-deg 60 45 -o out/fitted.toml"
    assert retina(command, folder / "drawings.csv") == "out/fitted.toml\n"
    fitted, text = Patient.load("out/fitted.toml"), Path("out/fitted.toml").read_text()
    assert_near(fitted.as_keys(), people[0])
    assert (fitted.thresholds == 70).all() and "synthetic" in text and "Jane" not in text
    stated, (low, high) = tomllib.loads(text), fitted.intervals["rho_um"]
    assert all(f"{key}_interval" in stated for key in KEYS) and 1.04 < high / low < 1.3
    models = PlausiblePatients(Simulator(fitted, 4)).models
    assert all(low < model.constants.rho_um < high for model in models)


def test_wild_drawings_and_a_steady_gaze_do_not_spoil_it(drawings, people):
    shapes = drawings.shapes + np.array([2, -2, 0, 0, 0])
    shapes[[3, 20, 41]] = [15, 15, 6, 0, 1]
    found = Calibration(replace(drawings, shapes=shapes), people[1], set())
    assert_near({each.key: each.value for each in found.estimates}, people[0])


def test_scores_fixed_keys_and_what_to_draw_next(folder, people, coarse):
    command = "fit --screen-deg 60 45 --fix lambda,optic_disc_deg --next 60"
    found = records(command, folder / "drawings.csv", "--patient", folder / "truth.toml")
    assert {record["data"] for record in found} == {"synthetic"}
    held = next(record for record in found if record.get("key") == "lambda_um")
    assert (held["status"], held["value"]) == ("fixed", people[0].constants.lambda_um)
    errors = {record["model"]: record["orientation_error"] for record in found if "model" in record}
    assert errors["axon-map"] < 1.5 * errors["ceiling"] < errors["mean drawing"]
    plan = pd.DataFrame([record for record in found if "next" in record])
    steps = -np.diff([0, *plan.interval_change])
    assert plan.next.is_unique and len(plan) == 60 and steps[0] > 5 * steps[-1] > 0


def test_what_the_shapes_cannot_tell_keeps_its_start():
    rows = [f"{name},{area}" for name in ("A1", "B5", "F9", "C2") for area in (3.5, 3.6, 3.7)]
    Path("areas.csv").write_text("\n".join(["electrode,area_deg2", *rows]))
    fit = PatientFit("areas.csv", Patient(implant="ArgusII", model="scoreboard", x_um=-500))
    assert {each.key for each in fit.estimates if each.status == "fitted"} == {"rho_um"}
    assert fit.patient.constants.rho_um == pytest.approx(280 * np.sqrt(3.6 / np.pi), rel=0.05)
    assert fit.patient.placement.x_um == -500 and np.ptp(fit.patient.intervals["x_um"]) > 1500
    assert Patient.load(fit.save("fitted.toml")) == fit.patient


@pytest.fixture
def coarse(monkeypatch):
    """Few pixels are enough for a test that does not judge the estimates."""
    monkeypatch.setattr("retina_cli.prosthesis.fitting.calibration.DETAIL", 2)


@pytest.mark.parametrize(("axis", "cause"), [(X, 'eye = "left"'), (Y, "top to bottom")])
def test_mirrored_drawings_are_pointed_out(drawings, people, axis, cause, coarse):
    with pytest.raises(RetinaError, match=f"mirrored.*({cause}|left to right)"):
        Calibration(replace(drawings, shapes=mirrored(drawings.shapes, axis)), people[1], set())


def test_a_start_or_a_scale_that_cannot_be_right_is_pointed_out(folder, drawings, people, coarse):
    turned = people[1].replace(rotation_deg=people[1].placement.rotation_deg + 180)
    with pytest.raises(RetinaError, match="Add 180"):
        Calibration(drawings, turned, set())
    halved = PatientFit(folder / "drawings.csv", people[1], screen_deg=(30, 22.5))
    assert "times as far apart" in halved.save("fitted.toml").read_text()


def test_the_published_layout(folder, people, drawings, coarse):
    table = pd.read_csv(folder / "drawings.csv")
    with h5py.File("beyeler2019.h5", "w") as file:
        file["S2.image"] = [~np.asarray(Image.open(folder / name)) * 1.0 for name in table.file]
        file["S2.electrode"] = table.electrode.to_numpy("S")
        for key, value in {"amp": 2, "freq": 20, "pdur": 0.45}.items():
            file[f"S2.{key}"] = np.full(len(table), value)
    fit = PatientFit("beyeler2019.h5", subject="12-005", fix=[*KEYS[2:], "optic_disc"])
    np.testing.assert_array_equal(fit.drawings.shapes, drawings.shapes)
    assert fit.patient.placement.x_um == -1896
    assert "S1, S2, S3, S4" in refusal("fit beyeler2019.h5", code=2)
    assert "no drawings of S3" in refusal("fit beyeler2019.h5 --subject S3")


def test_stronger_pulses_draw_wider_phosphenes():
    truth = Patient(implant="ArgusII", x_um=-1500, rho_um=200, lambda_um=700, **PULSES)
    simulator = Simulator(truth.replace(field_deg=(-19.9, 19.9, -19.9, 19.9)), 200)
    rows = ["electrode,file,amplitude"]
    for electrode, microamps in zip((2, 7, 13, 46, 52, 57), (75, 200) * 3, strict=True):
        percept = simulator(np.outer(np.eye(60)[electrode], (microamps, 20, 0.45)))
        Image.fromarray(percept > percept.max() / np.sqrt(np.e)).save(f"{electrode}.png")
        rows.append(f"{simulator.electrodes[electrode]},{electrode}.png,{microamps}")
    Path("drawings.csv").write_text("\n".join(rows))
    start = truth.replace(rho_um=400, lambda_um=1500)
    fit = PatientFit("drawings.csv", start, screen_deg=(40, 40), fix=[*KEYS[2:], "optic_disc"])
    assert_near(fit.patient.as_keys(), truth)


def test_ratings_give_the_patients_own_coefficients():
    start = Patient(implant="ArgusI", **PULSES)
    own = {"brightness_by_drive": 0.4, "brightness_by_frequency": 0.005, "size_offset": 1.0}
    pulses = np.array([(a, f, 0.45) for a in (1.25, 2, 4, 6) for f in (10, 20, 80)] * 8)
    brightness, size, _ = start.replace(**own).constants.effects(pulses)
    table = pd.DataFrame(pulses * (50, 1, 1), columns=["amplitude", "frequency_hz", "phase_ms"])
    table["electrode"] = np.repeat(start.layout.names[:8], 12)
    noise = np.random.default_rng(0).lognormal(0, 0.1, (2, len(table)))
    table.assign(brightness=17 * brightness * noise[0], size=3 * size * noise[1]).to_csv("r.csv")
    fit = PatientFit(patient=start, ratings="r.csv")
    effects = Patient.load(fit.save("rated.toml")).constants.effects
    for found, true in zip(effects(pulses), (brightness, size), strict=False):
        assert np.log(found / true).std() < 0.15
    usual = np.array([[2, 20, 0.45]])
    np.testing.assert_allclose(effects(usual), start.constants.effects(usual), rtol=1e-3)
    percept = Simulator(fit.patient, 64)(np.outer(np.eye(16)[5], (200, 20, 0.45)))
    assert percept.max() == pytest.approx(effects(np.array([4, 20, 0.45]))[0], rel=0.02)


def test_real_ratings_are_predicted_no_worse_than_by_pulse2percept():
    fit = PatientFit(patient=Patient(implant="ArgusI", **PULSES), ratings="nanduri2012")
    errors = pd.DataFrame(fit.scores).pivot(index="rated", columns="model", values="rating_error")
    assert len(errors) == 2 and (errors.fit <= errors.start).all()


@pytest.mark.parametrize("keys", [{"meridian_blend_deg": 1}, {"model": "scoreboard"}, PULSES])
def test_percepts_by_the_constants_and_their_gradients(keys):
    patient = Patient(rows=3, cols=3, x_um=-900, rotation_deg=20, field_deg=(-9, 3, -6, 6), **keys)
    other = {"rho_um": 310.0, "lambda_um": 700.0, "x_um": -800.0, "y_um": 90.0, "rotation_deg": 9.0}
    other = {key: value for key, value in other.items() if key in patient.as_keys()}
    stimuli = torch.rand(2, *patient.stimulus_shape, generator=torch.Generator().manual_seed(0))
    stimuli = (stimuli + 0.5) * torch.tensor([100, 20, 0.45]) if patient.pulsed else stimuli
    weights = np.random.default_rng(0).random((2, 12, 12))

    def stated(**changes):
        return Simulator(patient.replace(**other | changes), 12)(stimuli.numpy())

    leaves = {key: torch.tensor(value, requires_grad=True) for key, value in other.items()}
    percepts = TorchSimulator(patient, 12)(stimuli, **leaves)
    np.testing.assert_allclose(percepts.detach(), stated(), atol=1e-4 * stated().max())
    (percepts * torch.from_numpy(weights)).sum().backward()
    for key, value in other.items():
        step = 0.5 if key == "rotation_deg" else 5
        above, below = (stated(**{key: value + sign * step}) for sign in (1, -1))
        slope = ((above - below) * weights).sum() / (2 * step)
        assert leaves[key].grad.item() == pytest.approx(slope, rel=0.05, abs=2e-4)


def test_a_disc_in_doubt_varies_between_the_plausible_patients():
    patient = Patient(rows=1, cols=2, optic_disc_deg_interval=[(14, 17), (1, 2)])
    models = PlausiblePatients(Simulator(patient, 4)).models
    discs = np.array([model.constants.optic_disc_deg for model in models])
    np.testing.assert_allclose(
        [discs.mean(axis=0), np.ptp(discs, axis=0)], [(15.5, 1.5), (2.8, 0.93)], atol=0.01
    )
