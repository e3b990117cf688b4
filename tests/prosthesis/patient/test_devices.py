"""Real units, thresholds, charge, the catalogue of implants, and doubt."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pulse2percept.implants import retina as products
from support import EXAMPLES, refusal

from retina_cli import Limits, Patient, RetinaError, Simulator, TorchSimulator
from retina_cli.prosthesis.patient.catalogue import CATALOGUE
from retina_cli.prosthesis.patient.expected_error import ExpectedError
from retina_cli.prosthesis.patient.plausible import PlausiblePatients
from retina_cli.prosthesis.search.searcher import Searcher

NAMES = [row + column for row in "ABC" for column in "123"]
THRESHOLDS = np.linspace(20, 60, 9)
GRID = {"rows": 3, "cols": 3, "diameter_um": 100, "rho_um": 200}
GRID["thresholds_ua"] = dict(zip(NAMES, THRESHOLDS.tolist(), strict=True))


@pytest.mark.parametrize("file", sorted((EXAMPLES / "patients").glob("*.toml")), ids=str)
def test_every_example_loads_and_survives_being_stored(file):
    patient = Patient.load(file)
    assert Patient(**patient.as_keys()) == patient and patient.limits.amplitude[0] == 0


def test_only_the_papers_patient_has_negative_current():
    assert Patient().limits.amplitude == (0, 3) and Patient.load().limits.amplitude == (-3, 3)
    assert Patient(thresholds_ua=50).limits.amplitude == (0, 150)


def test_thresholds_are_found_by_name_beside_the_patient_file():
    Path("lab").mkdir()
    Path("lab/t.csv").write_text("Name;Threshold_uA\na3;\nA2;40,5\nA1;20\n")
    Path("lab/p.toml").write_text('rows = 1\ncols = 3\nthresholds_ua = "t.csv"\ndead = ["A3"]')
    patient = Patient.load("lab/p.toml")
    assert patient.thresholds[:2].tolist() == [20, 40.5] and patient.limits.amplitude == (0, 121.5)
    in_thresholds = Simulator(Patient(rows=1, cols=3), 9)([2, 1, 0])
    np.testing.assert_allclose(Simulator(patient, 9)([40, 40.5, 0]), in_thresholds, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"thresholds_ua": {"A1": 20}}, "no threshold for A2"),
        ({"thresholds_ua": GRID["thresholds_ua"] | {"Z9": 20}}, "Z9"),
        ({"thresholds_ua": None, "model": "biphasic"}, "needs thresholds_ua"),
        ({"thresholds_ua": None, "phase_ms": 1}, "Give thresholds_ua"),
        ({"amplitude": (0, 3)}, "amplitude keeps every electrode below its threshold"),
        ({"phase_ms": 5}, "max_charge_density keeps every electrode below"),
        ({"amplitude": (0, 900), "levels": 4}, "max_charge_density .* the next of the levels"),
        ({"frequency_hz": (5, 50)}, "biphasic"),
        ({"model": "biphasic", "amplitude": (-90, 90)}, "no negative current"),
        ({"rho_um_interval": (300, 400)}, "include rho_um = 200"),
    ],
)
def test_mistakes_name_their_cause(keys, cause):
    with pytest.raises(RetinaError, match=cause):
        Limits(Patient(**GRID | keys))


@pytest.mark.parametrize("model", ["down", "solver", "e2e"])
def test_microamps_with_no_thresholds_name_the_way_out(model):
    Path("p.toml").write_text("amplitude = [0, 400]\nlevels = 32")
    assert "thresholds_ua" in refusal(f"train --model {model} --patient p.toml")
    assert not Path("runs").exists()


def test_charge_density_comes_from_the_real_area():
    patient = Patient(implant="ArgusII", thresholds_ua=100, amplitude=(0, 1000), phase_ms=0.45)
    area_cm2 = np.pi * (products.ArgusII()["A1"].radius * 1e-4) ** 2
    highest_ua = 0.35e-3 * area_cm2 / 0.45e-3 * 1e6
    assert Limits(patient)(torch.full((1, 60), 1e3)).max() == pytest.approx(highest_ua, rel=1e-4)


@settings(max_examples=40)
@given(
    model=st.sampled_from(["biphasic", "scoreboard"]),
    levels=st.sampled_from([None, 7, 64]),
    max_total=st.sampled_from([None, 70.0, 190.3]),
    max_active=st.sampled_from([None, 1, 4]),
    max_charge_density=st.sampled_from([0.2, 0.35, 5]),
    dead=st.sampled_from([[], ["B2"]]),
    ends=st.sampled_from([(0, 120), (-120, 120), (-30, 120), (-120, 45)]),
)
def test_no_limit_is_broken_by_the_layer_or_the_search(ends, **keys):
    pulsed = keys["model"] == "biphasic"
    timing = {"frequency_hz": (5, 50), "phase_ms": (0.2, 1.1)} if pulsed else {"phase_ms": 0.3}
    low, high = (0, 120) if pulsed else ends
    patient = Patient(**GRID, **timing, **keys, amplitude=(low, high))
    random = torch.Generator().manual_seed(0)
    proposed = torch.randn(200, *patient.stimulus_shape, generator=random)
    proposed *= torch.tensor([80, 40, 1]) if pulsed else 80
    solved = Searcher(patient, 8, exact=True).solve(torch.rand(4, 8, 8, generator=random), 8)
    stimuli = torch.cat([Limits(patient)(proposed), solved]).double().numpy()
    amplitudes, phases = (stimuli[..., 0], stimuli[..., 2]) if pulsed else (stimuli, 0.3)
    on = amplitudes != 0
    assert on[:200].any() and on[200:].any()
    assert amplitudes.min() >= low and amplitudes.max() <= high
    amplitudes = np.abs(amplitudes)
    assert (amplitudes >= THRESHOLDS)[on].all()
    assert amplitudes.sum(axis=1).max() <= (keys["max_total"] or np.inf)
    assert on.sum(axis=1).max() <= (keys["max_active"] or 9)
    assert not (keys["dead"] and on[:, 4].any())
    millicoulombs, area_cm2 = amplitudes * phases * 1e-6, np.pi * 50e-4**2
    assert (millicoulombs / area_cm2).max() <= keys["max_charge_density"]
    if keys["levels"]:
        steps = amplitudes / (high - low) * (keys["levels"] - 1)
        np.testing.assert_allclose(steps, steps.round(), atol=1e-4)
    if pulsed:
        assert (stimuli[..., 1:] >= (5, 0.2)).all() and (stimuli[..., 1:] <= (50, 1.1)).all()


def test_a_current_below_threshold_goes_to_it_or_to_zero_under_the_default_model():
    limits = Limits(Patient(rows=1, cols=5, thresholds_ua=40, amplitude=(-100, 100)))
    assert limits(torch.tensor([[19.0, 21, 55, -21, -19]])).tolist() == [[0, 40, 55, -40, 0]]


def test_a_clipped_value_is_only_pulled_back():
    proposed = torch.tensor([[-1.0, -1, 5, 5]], requires_grad=True)
    Limits(Patient(rows=1, cols=4))(proposed).backward(torch.tensor([[1.0, -1, 1, -1]]))
    assert proposed.grad.tolist() == [[0, -1, 1, 0]]


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_product_has_pulse2percepts_electrodes(name):
    product, patient = CATALOGUE[name], Patient(implant=name.lower())
    sized = (product.pixel_um,) if product.pixel_um else ()
    eye = {"eye": "right"} if name == "Suprachoroidal44" else {}  # Its default is the left.
    theirs = getattr(products, product.maker)(*sized, **eye).electrodes
    assert patient.layout.names.tolist() == list(map(str, theirs))
    places = [(each.x, each.y) for each in theirs.values()]
    np.testing.assert_allclose(patient.layout.microns, places, atol=0.01)
    assert (patient.model == "axon-map") == name.startswith(("Argus", "IMIE"))


def test_plausible_patients_lie_evenly_within_the_intervals():
    patient = Patient(rows=2, cols=2, rho_um_interval=(200, 500), x_um_interval=(-90, 90))
    models = PlausiblePatients(Simulator(patient, 6)).models
    rho = np.array([model.constants.rho_um for model in models])
    x = np.array([model.layout.microns[:, 0].mean() for model in models])
    assert 200 < rho.min() < 220 and 480 < rho.max() < 500 and (rho < 400).sum() == 4
    assert x.mean() == pytest.approx(0, abs=1e-6) and 80 < x.max() < 90


def test_stray_light_is_what_a_wider_field_would_show():
    keys = {"rows": 3, "cols": 3, "model": "scoreboard", "rho_um": 300}
    narrow = TorchSimulator(Patient(**keys, field_deg=(-2, 2, -2, 2)), 21)
    wide = Simulator(Patient(**keys, field_deg=(-8, 8, -8, 8)), 81)
    stimulus = torch.ones(1, 9)
    outside = np.square(wide(stimulus.numpy())).sum() - narrow(stimulus).square().sum().item()
    stray = ExpectedError(narrow, exact=False).stray(stimulus).item()
    assert stray == pytest.approx(outside / 21**2, rel=0.25)  # Its pixels are coarse.
