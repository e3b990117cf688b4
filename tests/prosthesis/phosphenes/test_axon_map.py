import os
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pulse2percept import implants
from pulse2percept.models.retina import AxonMapSpatial
from pulse2percept.stimuli import Stimulus
from support import refusal, retina

from retina_cli import Patient, Simulator, TorchSimulator
from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

patients = st.builds(
    lambda implant, **keys: Patient(**implant, **keys),
    implant=st.sampled_from([{"implant": "ArgusI"}, {"implant": "ArgusII"}])
    | st.fixed_dictionaries({"rows": st.integers(1, 6), "cols": st.integers(2, 7)}),
    eye=st.sampled_from(["left", "right"]),
    x_um=st.floats(-1500, 1500),
    y_um=st.floats(-1500, 1500),
    rotation_deg=st.floats(-180, 180),
    rho_um=st.floats(50, 1000),
    lambda_um=st.floats(10, 3000),
    meridian_blend_deg=st.sampled_from([0, 1]),
)


def reference(simulator):
    """pulse2percept's own model, built with nothing of ours but the field."""
    patient = SimpleNamespace(**simulator.patient.as_keys())
    xmin, xmax, ymin, ymax = simulator.layout.field
    if patient.implant == "grid":
        grid = implants.ElectrodeGrid((patient.rows, patient.cols), patient.pitch_um)
        implant = implants.retina.RetinalImplant(grid, eye=patient.eye)
    else:
        implant = getattr(implants.retina, patient.implant)(eye=patient.eye)
    steps = simulator.resolution - 1
    with warnings.catch_warnings(action="ignore"):
        return AxonMapSpatial(
            implant,
            rho=patient.rho_um,
            lam=patient.lambda_um,
            xrange=(xmin, xmax),
            yrange=(ymin, ymax),
            step=((xmax - xmin) / steps, (ymax - ymin) / steps),
            implant_position=(patient.x_um, patient.y_um),
            implant_rotation=patient.rotation_deg,
            meridian_blend=patient.meridian_blend_deg,
            ignore_pickle=True,
            axon_pickle=os.devnull,
        ).build()


def random_stimuli(simulator, count):
    return np.random.default_rng(1).uniform(-3, 3, (count, len(simulator.electrodes))).astype("f4")


@settings(max_examples=10)
@given(patients, st.integers(2, 24))
@example(Patient.load("paper"), 28)
@example(
    Patient(implant="IMIE", eye="left", rho_um=150, field_deg=(-9, 5, -3, 4), meridian_blend_deg=1),
    15,
)
@example(Patient(implant="ArgusI", eye="left", rotation_deg=-60, x_um=-900), 12)
@example(Patient(implant="ArgusII", rotation_deg=40, y_um=500, meridian_blend_deg=1), 12)
def test_percepts_match_pulse2percept(patient, resolution):
    simulator = Simulator(patient, resolution)
    model, stimuli, times = reference(simulator), random_stimuli(simulator, 5), np.arange(5.0)
    stimulus = Stimulus(stimuli.T, electrodes=model.implant.electrode_names, time=times)
    expected = model.predict_percept(stimulus, t_percept=times).data.transpose(2, 0, 1)
    np.testing.assert_allclose(simulator(stimuli), expected, atol=1e-4, rtol=0)
    assert not list(Path().iterdir())


def test_gradients_match_dense_autograd():
    module = TorchSimulator("paper", 9)
    model = reference(module.simulator)
    segments = torch.tensor(model.axon_contrib, dtype=torch.float64)
    electrodes = torch.tensor(
        model.implant.electrode_array.coordinates()[:, :2], dtype=torch.float64
    )
    rows = segments[:, 2:] * torch.exp(
        -(torch.cdist(segments[:, :2], electrodes) ** 2) / (2 * 400**2)
    )
    stimuli = torch.tensor(random_stimuli(module.simulator, 150), requires_grad=True)
    axons = (stimuli.double() @ rows.T).split(
        (model.axon_idx_end - model.axon_idx_start).tolist(), dim=1
    )
    dense = torch.cat([axon.gather(1, axon.abs().argmax(1, keepdim=True)) for axon in axons], dim=1)
    weights = torch.randn(dense.shape, generator=torch.Generator().manual_seed(0))
    ours, theirs = (
        torch.autograd.grad((y * weights).sum(), stimuli)[0]
        for y in (module(stimuli).flatten(1), dense)
    )
    # Where neighbouring segments tie to rounding, either one's row is a right gradient.
    assert ((ours - theirs).abs().amax(dim=1) < 1e-4).float().mean() > 0.9
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        ),
    ],
)
def test_the_path_for_gpus_matches_the_kernel(device):
    module = TorchSimulator(Patient(rows=3, cols=4, meridian_blend_deg=1, dead=("A2",)), 11)
    dense = DenseAxonMap(module.simulator.model.geometry, 12, 11) if device == "cpu" else module
    stimuli = torch.tensor(random_stimuli(module.simulator, 7), requires_grad=True)
    ours, theirs = module(stimuli).flatten(1), dense(stimuli.to(device)).flatten(1).cpu()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(y.square().sum(), stimuli)[0] for y in (ours, theirs)]
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[1].norm()
    assert not gradients[0][:, 1].any()


def test_a_percept_does_not_depend_on_its_batch():
    simulator = Simulator("paper", 9)
    stimuli = random_stimuli(simulator, 200)
    np.testing.assert_array_equal(simulator(stimuli)[137], simulator(stimuli[137]))
    assert simulator(stimuli[:0]).shape == (0, 9, 9)
    assert TorchSimulator("paper", 9)(torch.full((1, 81), torch.nan)).isnan().all()


def test_the_command_takes_one_stimulus_in_any_type():
    stimulus = np.r_[np.ones(9), np.zeros(72)]
    np.save("s.npy", stimulus.astype(">f8"))
    assert retina("simulate s.npy -o p.npy --resolution 9") == "p.npy\n"
    (percept,) = np.load("p.npy")
    np.testing.assert_array_equal(percept, Simulator("paper", 9)(stimulus))
    assert percept[0].sum() > 10 * percept[-1].sum()


@pytest.mark.parametrize(
    ("stimuli", "cause"),
    [
        (np.ones((3, 80)), "(N, 81)"),
        (np.full((3, 81), np.inf), "NaN or infinity"),
        (np.full(81, 1e300), "NaN or infinity"),
    ],
)
def test_bad_stimuli_leave_no_output(stimuli, cause):
    np.save("s.npy", stimuli)
    assert cause in refusal("simulate s.npy -o p.npy --resolution 9")
    assert [path.name for path in Path().iterdir()] == ["s.npy"]
