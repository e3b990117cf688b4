from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import EXAMPLES, refusal

from retina_cli import Limits, Patient, RetinaError, Simulator
from retina_cli.prosthesis.data.pairs import draw_stimuli


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rho = 300", "Did you mean 'rho_um'"),
        ("rho_um = -1", "rho_um = -1"),
        ("rho_um = nan", "finite"),
        ("rho_um = 300,5", "line 1"),
        ('implant = "Argos2"', "Did you mean 'Argus"),
        ('implant = "ArgusII"\nrows = 3', "rows is for"),
        ("rows = 101\ncols = 100", "past the limit"),
        ('dead = ["Z99"]', "Unknown electrode 'Z99'"),
        ("x_um = 9000\nfield_deg = [-3, 3, -3, 3]", "outside field_deg"),
        ("amplitude = [1, 2]", "must include 0"),
        ("amplitude = [0, 1]\nlevels = 3\nmax_total = 0.4", "no electrode could be on"),
        ("amplitude = [-3, 3]\nlevels = 2", "leaves only 0"),
    ],
)
def test_mistakes_name_their_cause(text, cause):
    Path("p.toml").write_text(text)
    assert cause in refusal("gen-pairs --patient p.toml")
    assert not Path("data").exists()


def test_a_patient_file_as_windows_saves_it():
    Path("p.toml").write_bytes('\ufeffImplant = "argus ii"\r\n\r\nEYE = "Left"\r\n'.encode())
    assert Patient.load("p.toml") == Patient(implant="ArgusII", eye="left")


@pytest.mark.parametrize(
    ("name", "count"), [("argus1", 16), ("argus2", 60), ("imie", 256), ("rings", 19)]
)
def test_the_example_patients(name, count):
    assert len(Simulator(EXAMPLES / "patients" / f"{name}.toml").electrodes) == count


def test_a_grid_listed_in_a_csv_file_is_that_grid():
    Path("e.csv").write_text("x_um,y_um\n-250,-250\n250,-250\n-250,250\n250,250\n")
    Path("p.toml").write_text('implant = "e.csv"\nrotation_deg = 20')
    grid = Patient(rows=2, cols=2, rotation_deg=20)
    np.testing.assert_allclose(
        Simulator("p.toml", 8)(np.eye(4)), Simulator(grid, 8)(np.eye(4)), atol=1e-6
    )


@settings(max_examples=150)
@given(
    implant=st.sampled_from(["grid", "ArgusI", "ArgusII"]),
    amplitude=st.tuples(st.sampled_from([0, -0.1, -1.5, -3]), st.sampled_from([0, 0.3, 1.5, 3.3])),
    max_total=st.none() | st.floats(0.05, 40),
    max_active=st.none() | st.integers(1, 100),
    levels=st.none() | st.integers(2, 300),
    dead=st.sampled_from([(), ("B3", "D4")]),
)
def test_limits_hold_exactly(**keys):
    try:
        patient = Patient(**keys)
    except RetinaError:
        assume(False)
    simulator, random = Simulator(patient), np.random.default_rng(0)
    proposed = (
        random.normal(size=(12, len(simulator.electrodes))) * np.geomspace(1e-3, 1e4, 12)[:, None]
    )
    proposed = torch.tensor(
        np.r_[proposed, np.ones_like(proposed[:1])], dtype=torch.float32, requires_grad=True
    )
    stimuli = np.r_[
        Limits(patient)(proposed).detach().numpy(), draw_stimuli(simulator, 12, random)
    ].astype(float)
    assert (
        patient.limits.amplitude[0] <= stimuli.min() <= stimuli.max() <= patient.limits.amplitude[1]
    )
    assert not stimuli[:, np.isin(simulator.electrodes, patient.implant.dead)].any()
    assert np.count_nonzero(stimuli, axis=1).max() <= (patient.limits.max_active or np.inf)
    if patient.limits.max_total:
        assert max(
            sum(map(Fraction, row)) for row in np.abs(stimuli)
        ) <= patient.limits.max_total * (1 + 1e-11)
    if patient.limits.levels:
        assert len(np.unique(np.append(stimuli, 0))) <= patient.limits.levels
        np.testing.assert_allclose(
            stimuli / patient.limits.step, np.round(stimuli / patient.limits.step), atol=1e-3
        )


def test_limits_change_no_more_than_they_must():
    limits = Limits(
        Patient(rows=1, cols=4, amplitude=(0, 1), levels=5, max_active=2, max_total=1.5)
    )
    proposed = torch.tensor([[0.5, 0, 0.75, 0], [0.3, -4, 0.2, 0.7], [1, 1, 0, 0]])
    assert limits(proposed).tolist() == [[0.5, 0, 0.75, 0], [0.25, 0, 0, 0.75], [0.75, 0.75, 0, 0]]
