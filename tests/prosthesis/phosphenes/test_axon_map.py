import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpu_marks import DEVICES
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pulse2percept import implants
from pulse2percept.models.retina import AxonMapSpatial
from pulse2percept.stimuli import Stimulus
from support import refusal, retina

from retina_cli import Patient, RetinaError, Simulator, TorchSimulator
from retina_cli.prosthesis.patient.simulator import _log_once
from retina_cli.prosthesis.phosphenes.axon_map import anatomy, dense
from retina_cli.prosthesis.phosphenes.axon_map.model import AxonMap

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


def predicted(simulator, stimuli):
    model, times = reference(simulator), np.arange(float(len(stimuli)))
    stimulus = Stimulus(stimuli.T, electrodes=model.implant.electrode_names, time=times)
    return model.predict_percept(stimulus, t_percept=times).data.transpose(2, 0, 1)


def segment_rows(simulator):
    """pulse2percept's weight of each electrode at each segment, and the length of each axon."""
    model = reference(simulator)
    segments = torch.tensor(model.axon_contrib, dtype=torch.float64)
    distances = torch.cdist(segments[:, :2], torch.tensor(simulator.layout.microns))
    rows = segments[:, 2:] * torch.exp(-(distances**2) / (2 * model.rho**2))
    return rows, (model.axon_idx_end - model.axon_idx_start).tolist()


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
    stimuli = random_stimuli(simulator, 5)
    np.testing.assert_allclose(simulator(stimuli), predicted(simulator, stimuli), atol=1e-4, rtol=0)
    assert not list(Path().iterdir())


def test_gradients_match_dense_autograd():
    module = TorchSimulator("paper", 9)
    rows, lengths = segment_rows(module.simulator)
    stimuli = torch.tensor(random_stimuli(module.simulator, 150), requires_grad=True)
    axons = (stimuli.double() @ rows.T).split(lengths, dim=1)
    dense = torch.cat([axon.gather(1, axon.abs().argmax(1, keepdim=True)) for axon in axons], dim=1)
    weights = torch.randn(dense.shape, generator=torch.Generator().manual_seed(0))
    ours, theirs = (
        torch.autograd.grad((y * weights).sum(), stimuli)[0]
        for y in (module(stimuli).flatten(1), dense)
    )
    # Where neighbouring segments tie to rounding, either one's row is a right gradient.
    assert ((ours - theirs).abs().amax(dim=1) < 1e-4).float().mean() > 0.9
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize("device", DEVICES)
def test_the_path_for_gpus_matches_the_kernel(device):
    module = TorchSimulator(Patient(rows=3, cols=4, meridian_blend_deg=1, dead=("A2",)), 11)
    dense = module.simulator.model.dense if device == "cpu" else module
    stimuli = torch.tensor(random_stimuli(module.simulator, 7), requires_grad=True)
    ours, theirs = module(stimuli).flatten(1), dense(stimuli.to(device)).flatten(1).cpu()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(y.square().sum(), stimuli)[0] for y in (ours, theirs)]
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[1].norm()
    assert not gradients[0][:, 1].any()
    torch.testing.assert_close(dense(stimuli.detach().to(device)).flatten(1).cpu(), theirs)


def test_a_percept_does_not_depend_on_its_batch():
    simulator = Simulator("paper", 9)
    stimuli = random_stimuli(simulator, 200)
    np.testing.assert_array_equal(simulator(stimuli)[137], simulator(stimuli[137]))
    assert simulator(stimuli[:0]).shape == (0, 9, 9)
    assert TorchSimulator("paper", 9)(torch.full((1, 81), torch.nan)).isnan().all()


@pytest.mark.parametrize("blend", [0, 1])
def test_a_few_stimuli_have_the_percepts_and_gradients_of_many(blend):
    simulator = Simulator(Patient(rows=3, cols=4, rho_um=120, meridian_blend_deg=blend), 11)
    stimuli = random_stimuli(simulator, 70)
    stimuli[::2] = (stimuli[::2] - 1.5).clip(0)
    upstream = np.random.default_rng(2).normal(size=(70, 121))
    percepts, pull_back = simulator.model.linearised(stimuli)
    gradients = pull_back(upstream)

    def few(start):
        percepts, pull_back = simulator.model.linearised(stimuli[start : start + 2])
        return percepts, pull_back(upstream[start : start + 2])

    with ThreadPoolExecutor(2) as pool:
        ours = [
            np.concatenate(parts) for parts in zip(*pool.map(few, range(0, 70, 2)), strict=True)
        ]
    np.testing.assert_array_equal(ours[0], percepts)
    np.testing.assert_allclose(ours[1], gradients, atol=1e-4)


@pytest.mark.parametrize("path", ["few", "many", "dense"])
def test_a_dark_pixel_has_the_gradient_of_its_best_driven_segment(path):
    simulator = Simulator(Patient(rows=3, cols=4, rho_um=200, lambda_um=600, y_um=800), 7)
    rows, lengths = segment_rows(simulator)
    expected = sum(axon[axon.sum(dim=1).argmax()] for axon in rows.split(lengths))
    zeros = torch.zeros(70 if path == "many" else 1, 12, requires_grad=True)
    model = simulator.model
    percepts = (model.dense if path == "dense" else model.differentiable_percepts)(zeros)
    percepts.sum().backward()
    assert not percepts.any()
    np.testing.assert_allclose(zeros.grad[-1], expected, atol=1e-4)


@pytest.mark.parametrize("margin", [2, -1])
def test_a_hole_is_dark_and_leaves_the_rest(margin):
    simulator = Simulator("paper", 9)
    hole = simulator.layout.field + margin * np.array([1, -1, 1, -1])
    layout, stimuli = replace(simulator.layout, hole=hole), random_stimuli(simulator, 20)
    model = AxonMap(layout, simulator.patient.constants, 9)
    expected = predicted(simulator, stimuli).reshape(20, -1) * layout.needed(9)
    for count in (1, 20):
        np.testing.assert_allclose(model.percepts(stimuli[:count]), expected[:count], atol=1e-4)


def test_variants_of_a_patient_share_their_traced_axons(monkeypatch):
    patient = Patient(rows=3, cols=4, field_deg=(-5, 4, -3, 3))
    Simulator(patient, 8)(np.ones(12))
    monkeypatch.delattr(anatomy, "build_model")
    variant = Simulator(patient.replace(rho_um=310, lambda_um=720, x_um=90, rotation_deg=4), 8)
    stimuli = random_stimuli(variant, 3)
    np.testing.assert_allclose(variant(stimuli), predicted(variant, stimuli), atol=1e-4)


@pytest.mark.parametrize("keys", [{}, {"model": "biphasic", "thresholds_ua": 50}])
def test_electrodes_beyond_the_traced_axons_are_named_or_refused(keys, capsys):
    _log_once.cache_clear()
    patient = Patient(rows=3, cols=1, pitch_um=6000, x_um=8000, y_um=-1000, **keys)
    simulator = Simulator(patient, 21)
    stimuli = np.eye(3)[..., None] * (100, 20, 0.45) if keys else np.eye(3)
    peaks = simulator(stimuli).max(axis=(1, 2))
    dark = np.array(simulator.electrodes)[peaks < 0.5 * peaks.max()].tolist()
    assert len(dark) == 1 and f"no axons under {dark[0]}, so" in capsys.readouterr().err
    for far in (Simulator, TorchSimulator):
        with pytest.raises(RetinaError, match=r"no axons.*scoreboard"):
            far(patient.replace(x_um=11_000, pitch_um=500), 9)(torch.tensor(stimuli))


def test_complex_stimuli_are_refused():
    with pytest.raises(RetinaError, match="complex"):
        TorchSimulator("paper", 4)(torch.full((81,), 1j))


def test_tables_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(dense, "MOST_BYTES", 1e5)
    with pytest.raises(RetinaError, match="on a GPU"):
        _ = Simulator("paper", 9).model.dense
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1e5))
    with pytest.raises(RetinaError, match="GB of memory"):
        Simulator("paper", 9).model.build_tables()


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


def test_an_automatic_device_is_a_gpu_only_for_a_long_job(monkeypatch):
    simulator, asked = Simulator("paper", 9), []
    monkeypatch.setattr("retina_cli.prosthesis.patient.simulator.choose_device", asked.append)
    for device, count in [("auto", 0), ("auto", 250_000), ("auto", 10**10), ("cuda", 1)]:
        simulator.choose_device(device, count)
    assert asked == ["cpu", "cpu", "auto", "cuda"]


def test_a_device_may_be_torchs_own():
    assert Simulator("paper", 9, torch.device("cpu")).device == "cpu"
    with pytest.raises(RetinaError, match="device"):
        Simulator("paper", 9, None)
