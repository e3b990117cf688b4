"""A new phosphene model is one class and one line of the registry."""

import sys

import numpy as np
import pytest
import torch

from retina_cli import Patient, RetinaError, Simulator, TrainedEncoder, generate_pairs, train
from retina_cli.prosthesis import phosphenes
from retina_cli.prosthesis.phosphenes.base import PhospheneConstants, PhospheneModel, Quantity


class Saturating(PhospheneModel):
    """Each pixel shows its own electrode, which needs a large current and then levels off."""

    class Constants(PhospheneConstants):
        half_ua: float = 50.0

    quantities = (Quantity("amplitude", "uA"),)
    scales_with_stimulus = False
    multiplications = 9

    @classmethod
    def phosphenes(cls, stimuli, constants):
        return np.tanh(stimuli / constants.half_ua), np.ones_like(stimuli)

    def build_tables(self):
        return {}

    def percepts(self, stimuli):
        return self.differentiable_percepts(torch.from_numpy(stimuli)).numpy()

    def differentiable_percepts(self, stimuli):
        return (stimuli / self.constants.half_ua).tanh()


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setitem(sys.modules, f"{phosphenes.__name__}.toy", sys.modules[__name__])
    monkeypatch.setitem(phosphenes.MODELS, "saturating", "toy.Saturating")
    return Patient(rows=5, cols=5, model="saturating", half_ua=40, rho_um=100, amplitude=(0, 100))


def test_its_constants_are_flat_keys_of_the_patient(patient):
    np.testing.assert_allclose(Simulator(patient, 5)(np.full(25, 40)), np.tanh(1), rtol=1e-6)
    with pytest.raises(RetinaError, match="saturating model has no lambda_um"):
        patient.replace(lambda_um=500)


def test_nothing_assumes_that_percepts_scale(patient):
    pairs = generate_pairs("pairs", 300, patient, 5)
    encoder = TrainedEncoder(train("nn", data=pairs, steps=2))
    assert not encoder.network.options.normalise
    targets = np.random.default_rng(0).uniform(0.2, 0.9, (4, 5, 5))
    np.testing.assert_allclose(
        encoder.encode(targets, refine=300, exact=True),
        40 * np.arctanh(targets.reshape(4, 25)),
        atol=0.5,
    )
    with pytest.raises(RetinaError, match="does not scale"):
        train("nn", "other", data=pairs, steps=2, normalise=True)
