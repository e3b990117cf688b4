import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from gpu_marks import DEVICES
from hypothesis import given, settings
from hypothesis import strategies as st
from pulse2percept import implants
from pulse2percept.models.retina import ScoreboardSpatial
from pulse2percept.stimuli import Stimulus

from retina_cli import Patient, Simulator, TorchSimulator
from retina_cli.prosthesis.phosphenes.scoreboard import dense
from retina_cli.prosthesis.phosphenes.scoreboard.model import Scoreboard

TILTED = {"model": "scoreboard", "rotation_deg": 25, "x_um": -700, "dead": ("B2",)}
# By the table that marks each form.
FORMS = {
    "matrix": Patient(rows=4, cols=5, rho_um=600, **TILTED),
    "values": Patient(rows=20, cols=24, pitch_um=200, rho_um=40, eye="left", **TILTED),
    "lattice_shape": Patient(rows=30, cols=40, pitch_um=70, rho_um=300, **TILTED),
}


@pytest.fixture(params=FORMS)
def simulator(request):
    simulator = Simulator(FORMS[request.param], 31)
    assert request.param in simulator.model.tables
    return simulator


def reference(simulator, stimuli):
    """pulse2percept's own percepts, built with nothing of ours but the field."""
    keys, steps = simulator.patient.as_keys(), simulator.resolution - 1
    xmin, xmax, ymin, ymax = simulator.layout.field
    if keys["implant"] == "grid":
        grid = implants.ElectrodeGrid((keys["rows"], keys["cols"]), keys["pitch_um"])
        implant = implants.retina.RetinalImplant(grid, eye=keys["eye"])
    else:
        implant = getattr(implants.retina, keys["implant"])(eye=keys["eye"])
    names, times = implant.electrode_names, np.arange(float(len(stimuli)))
    stimulus = Stimulus((stimuli * ~np.isin(names, keys["dead"])).T, electrodes=names, time=times)
    with warnings.catch_warnings(action="ignore"):
        model = ScoreboardSpatial(
            implant,
            rho=keys["rho_um"],
            xrange=(xmin, xmax),
            yrange=(ymin, ymax),
            step=((xmax - xmin) / steps, (ymax - ymin) / steps),
            implant_position=(keys["x_um"], keys["y_um"]),
            implant_rotation=keys["rotation_deg"],
        ).build()
        return model.predict_percept(stimulus, t_percept=times).data.transpose(2, 0, 1)


def random(*shape):
    return np.random.default_rng(1).uniform(-3, 3, shape).astype("f4")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(np.abs(theirs).max(), 1), rtol=0)


@settings(max_examples=15)
@given(
    st.builds(
        lambda implant, **keys: Patient(model="scoreboard", **implant, **keys),
        implant=st.sampled_from([{"implant": "ArgusI"}, {"implant": "ArgusII"}])
        | st.fixed_dictionaries(
            {"rows": st.integers(1, 20), "cols": st.integers(2, 20), "pitch_um": st.floats(40, 400)}
        ),
        dead=st.sampled_from([(), ("A2",)]),
        eye=st.sampled_from(["left", "right"]),
        x_um=st.floats(-1500, 1500),
        y_um=st.floats(-1500, 1500),
        rotation_deg=st.floats(-180, 180),
        rho_um=st.floats(30, 1000),
    ),
    st.integers(2, 40),
)
def test_random_patients_match_pulse2percept(patient, resolution):
    simulator = Simulator(patient, resolution)
    stimuli = random(3, len(simulator.layout))
    assert_close(simulator(stimuli), reference(simulator, stimuli))


def test_each_form_and_its_gradient_match_pulse2percept(simulator):
    count = len(simulator.layout)
    stimuli, upstream = random(19, count).clip(0), random(19, 31**2)
    percepts, pull_back = simulator.model.linearised(stimuli)
    assert_close(percepts, reference(simulator, stimuli).reshape(19, -1))
    # The model is linear, so an electrode's gradient comes from its own phosphene.
    some = np.unique([*range(0, count, 1 + count // 40), simulator.electrodes.index("B2")])
    expected = upstream @ reference(simulator, np.eye(count)[some]).reshape(len(some), -1).T
    assert_close(pull_back(upstream)[:, some], expected)
    leaf = torch.tensor(stimuli, requires_grad=True)
    TorchSimulator(simulator.patient, 31)(leaf).flatten(1).backward(torch.from_numpy(upstream))
    assert_close(leaf.grad.numpy()[:, some], expected)
    assert simulator(stimuli[:0]).shape == (0, 31, 31)


@pytest.mark.parametrize("margin", [1, 0.3, -1])
def test_a_hole_is_dark_and_leaves_the_rest(simulator, margin):
    hole = simulator.layout.field + margin * np.array([1, -1, 1, -1])
    layout, stimuli = replace(simulator.layout, hole=hole), random(2, len(simulator.layout))
    percepts = Scoreboard(layout, simulator.patient.constants, 31).percepts(stimuli)
    assert_close(percepts, reference(simulator, stimuli).reshape(2, -1) * layout.needed(31))


@pytest.mark.parametrize("values_at_once", [1 << 25, 5000])
@pytest.mark.parametrize("device", DEVICES)
def test_the_path_for_gpus_matches_the_processors(device, values_at_once, monkeypatch):
    monkeypatch.setattr(dense, "VALUES_AT_ONCE", values_at_once)
    model, stimuli, upstream = Simulator(FORMS["matrix"], 31).model, random(3, 20), random(3, 961)
    leaf = torch.tensor(stimuli, device=device, requires_grad=True)
    ours = (model.dense if device == "cpu" else model.differentiable_percepts)(leaf)
    ours.backward(torch.tensor(upstream, device=device))
    percepts, pull_back = model.linearised(stimuli)
    assert_close(ours.detach().cpu().numpy(), percepts)
    assert_close(leaf.grad.cpu().numpy(), pull_back(upstream))
