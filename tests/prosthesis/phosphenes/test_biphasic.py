import os
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from pulse2percept import implants
from pulse2percept.models.retina import BiphasicAxonMapSpatial
from pulse2percept.stimuli import BiphasicPulseTrain
from pulse2percept.units import xTh

from retina_cli import Patient
from retina_cli.prosthesis.phosphenes.biphasic.model import Biphasic

PATIENTS = {
    "usual": {"implant": "ArgusII"},
    "left": {"implant": "ArgusII", "eye": "left", "rotation_deg": -44, "x_um": 1500, "rho_um": 250},
    "blended": {"implant": "ArgusI", "y_um": 300, "lambda_um": 500, "meridian_blend_deg": 1},
    "narrow": {"implant": "ArgusII", "rotation_deg": 100, "rho_um": 50, "lambda_um": 3000},
    "wide": {"implant": "ArgusI", "x_um": 2500, "rho_um": 1000, "lambda_um": 200},
    "short": {"implant": "ArgusI", "eye": "left", "rho_um": 150, "lambda_um": 10},
    "cropped": {"implant": "ArgusI", "rho_um": 100, "field_deg": (-1, 2, -1, 2)},
}


def build(keys, resolution=14, **changes):
    patient = Patient(**keys, model="biphasic", thresholds_ua=1)
    return Biphasic(replace(patient.layout, **changes), patient.constants, resolution)


def reference(keys, model, stimuli):
    """pulse2percept's own model, built with nothing of ours but the field."""
    keys = Patient(**keys).as_keys()
    xmin, xmax, ymin, ymax = model.layout.field
    steps = model.resolution - 1
    with warnings.catch_warnings(action="ignore"):
        theirs = BiphasicAxonMapSpatial(
            getattr(implants.retina, keys["implant"])(eye=keys["eye"]),
            rho=keys["rho_um"],
            lam=keys["lambda_um"],
            xrange=(xmin, xmax),
            yrange=(ymin, ymax),
            step=((xmax - xmin) / steps, (ymax - ymin) / steps),
            implant_position=(keys["x_um"], keys["y_um"]),
            implant_rotation=keys["rotation_deg"],
            meridian_blend=keys["meridian_blend_deg"],
            ignore_pickle=True,
            axon_pickle=os.devnull,
        ).build()

    def percept(stimulus):
        trains = {
            name: BiphasicPulseTrain(frequency, amplitude * xTh, phase)
            for name, (amplitude, frequency, phase) in zip(
                model.layout.names.tolist(), stimulus.tolist(), strict=True
            )
            if amplitude
        }
        return theirs.predict_percept(trains).data.ravel()

    return np.array([percept(stimulus) for stimulus in stimuli])


def draw(model, amplitudes=(0.2, 10), phases=(0.1, 4), share=0.5, count=2):
    """Log-uniform stimuli, with about `share` of the electrodes on, and always the first."""
    random = np.random.default_rng(0)
    low, high = np.log([amplitudes, (3, 10) if phases[1] > 4 else (5, 100), phases]).T
    stimuli = np.exp(random.uniform(low, high, (count, len(model.layout), 3)))
    stimuli[:, 1:, 0] *= random.random(stimuli[:, 1:, 0].shape) < share
    return stimuli.astype(np.float32)


def assert_close(ours, theirs, share=1e-4):
    """Within a share of each row's peak."""
    for row, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(row, expected, rtol=0, atol=share * np.abs(expected).max())


def autograd(simulate, stimuli, upstream):
    leaf = torch.tensor(stimuli, requires_grad=True)
    percepts = simulate(leaf)
    percepts.backward(torch.from_numpy(upstream))
    return percepts.detach().numpy(), leaf.grad.numpy()


def noise(model, count):
    return np.random.default_rng(1).normal(size=(count, model.resolution**2)).astype(np.float32)


@pytest.mark.parametrize("name", PATIENTS)
def test_percepts_are_those_of_pulse2percept(name):
    model = build(PATIENTS[name])
    stimuli = np.concatenate(
        [
            draw(model),
            draw(model, phases=(0.45, 0.45)),
            draw(model, (1, 3), (0.45, 0.45), share=1, count=1),
            draw(model, (2, 3), (0.45, 0.45), share=0.1, count=1),
            draw(model, (0.2, 1), (0.05, 45), count=1),
        ]
    )
    expected = reference(PATIENTS[name], model, stimuli)
    assert_close(model.percepts(stimuli), expected)
    assert_close(model.linearised(stimuli)[0], expected)
    assert_close(model.dense(torch.from_numpy(stimuli[1:3])).numpy(), expected[1:3])


def test_errors_do_not_add_up_over_many_electrodes():
    model = build({"rows": 24, "cols": 24, "pitch_um": 60, "rho_um": 200, "lambda_um": 300})
    stimuli = draw(model, (1, 1.2), (0.45, 0.45), share=1, count=1)
    assert_close(model.percepts(stimuli), model.dense(torch.from_numpy(stimuli)).numpy())


@pytest.mark.parametrize("phases", [(0.45, 0.45), (0.2, 2)])
def test_gradients_match_finite_differences(phases):
    model = build(PATIENTS["blended"], 7)
    stimulus, upstream = draw(model, (1, 4), phases, share=1, count=1), noise(model, 1)
    ours = model.linearised(stimulus)[1](upstream)[0]
    steps = 2e-3 * stimulus * np.eye(stimulus.size, dtype=np.float32).reshape(-1, *ours.shape)
    dense = build(PATIENTS["blended"], 7).dense.double()
    changes = dense(torch.tensor(stimulus + steps).double())
    changes -= dense(torch.tensor(stimulus - steps).double())
    expected = (changes.numpy() @ upstream[0]).reshape(ours.shape) / (4e-3 * stimulus[0])
    assert_close(ours.T, expected.T, 5e-3)


@pytest.mark.parametrize("name", ["usual", "blended"])
def test_the_kernel_and_the_dense_form_have_one_gradient(name):
    model = build(PATIENTS[name] | {"dead": ["A2"]})
    stimuli = np.concatenate([draw(model, count=1), draw(model, phases=(0.45, 0.45))])
    stimuli[:, 2, 1] = 0
    ours = autograd(model.differentiable_percepts, stimuli, noise(model, 3))
    theirs = autograd(model.dense, stimuli, noise(model, 3))
    assert_close(ours[0], theirs[0])
    assert_close(ours[1].T, theirs[1].T, 5e-3)


def test_an_electrode_that_is_off_has_the_slope_to_its_threshold():
    # Axons this short hardly reach past the soma, which thus wins whatever is on.
    model = build(PATIENTS["short"] | {"rho_um": 900})
    dark = draw(model, count=1) * np.float32([0, 1, 1])
    alone = dark + np.eye(len(model.layout), dtype=np.float32)[..., None] * np.float32([1, 0, 0])
    percepts, pull_back = model.linearised(dark)
    gradient = pull_back(noise(model, 1))[0]
    assert not percepts.any() and not gradient[:, 1:].any()
    assert_close([gradient[:, 0]], [model.percepts(alone) @ noise(model, 1)[0]], 1e-3)


def test_what_is_off_or_dead_gives_nothing():
    model = build(PATIENTS["usual"] | {"dead": ["A2"]})
    stimuli = draw(model, share=1)
    others = stimuli.copy()
    stimuli[:, ~model.layout.alive, 0] = stimuli[:, 20:25, 0] = 0
    others[:, 20:25] = [(0, 0, 0), (0, 1e4, 1e4), (0, 20, 0), (5, 0, 1), (5, 0, 0)]
    percepts, pull_back = model.linearised(others)
    np.testing.assert_allclose(percepts, model.percepts(stimuli), rtol=1e-5)
    gradient = pull_back(noise(model, 2))
    assert np.isfinite(gradient).all()
    assert not gradient[:, ~model.layout.alive].any() and not gradient[:, 23:25].any()
    assert np.isfinite(autograd(model.dense, others[:1], noise(model, 1))[1]).all()
    assert model.percepts(stimuli[:0]).shape == (0, 14**2)


@pytest.mark.parametrize("name", ["usual", "blended"])
def test_a_hole_leaves_the_other_pixels_as_they_were(name):
    whole = build(PATIENTS[name])
    holed = build(PATIENTS[name], hole=whole.layout.field * 0.6)
    stimuli, needed = draw(whole), holed.layout.needed(14)
    assert_close(holed.percepts(stimuli)[:, needed], whole.percepts(stimuli)[:, needed])
    assert name == "blended" or len(holed.geometry.pixels) == needed.sum()


def test_a_field_with_no_pixel_to_work_out_is_dark():
    model = build(PATIENTS["usual"], hole=np.array([-90.0, 90, -90, 90]))
    for simulate in (model.differentiable_percepts, model.dense):
        percepts, gradient = autograd(simulate, draw(model), noise(model, 2))
        assert not percepts.any() and not gradient.any()
