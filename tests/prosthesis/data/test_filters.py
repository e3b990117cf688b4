import numpy as np
import pytest
from PIL import Image
from skimage import data
from support import retina

from retina_cli import Patient, TrainedEncoder
from retina_cli.prosthesis.data.filters import Filter
from retina_cli.prosthesis.data.framing import Frame

PHOTOGRAPH = (data.camera()[None, 100:401] / 255).astype(np.float32)


def placed(pictures, names, patient="paper"):
    chosen = Filter.for_patient(names, Patient.load(patient), 28)
    return Frame(28, filter=chosen).place(pictures.astype(np.float32))


@pytest.mark.parametrize("name", ["edges", "contrast"])
def test_a_dim_photograph_uses_the_range(name):
    found = placed(0.2 + 0.4 * PHOTOGRAPH, name)[0, 6:22]
    assert (found.min(), found.max()) == pytest.approx((0, 1), abs=1e-5)
    assert found.std() > 0.25


@pytest.mark.parametrize("name", ["edges", "contrast"])
@pytest.mark.parametrize("grey", [0.02, 0.5, 1])
def test_noise_and_bars_give_no_light(name, grey):
    noisy = np.random.default_rng(0).normal(grey, 0.03, (2, 121, 160)).clip(0, 1)
    assert placed(noisy, name).max() < (0.15 if name == "contrast" else 1e-6)


def test_invert_leaves_the_bars_black():
    whole = placed(np.ones_like(PHOTOGRAPH), ())
    np.testing.assert_allclose(
        placed(PHOTOGRAPH, "invert"), whole - placed(PHOTOGRAPH, ()), atol=1e-5
    )


def test_an_edge_is_about_as_wide_as_the_pitch():
    step = np.tile(np.arange(560) >= 280, (1, 560, 1))
    for pitch_um, pixels in [(300, 2), (900, 6)]:
        patient = Patient(pitch_um=pitch_um, rho_um=100, field_deg=(-7, 7, -7, 7))
        assert (placed(step, "edges", patient)[0, 14] > 0.4).sum() == pixels


@pytest.mark.parametrize("name", ["edges", "contrast"])
def test_a_still_scene_does_not_flicker(name):
    frames = PHOTOGRAPH + np.random.default_rng(0).normal(0, 0.02, (4, *PHOTOGRAPH.shape[1:]))
    frames[2, 5, 5] = 1
    found = placed(frames.clip(0, 1), name)
    assert np.abs(np.diff(found, axis=0)).max() < 0.03
    np.testing.assert_allclose(placed(frames[3:].clip(0, 1), name), found[3:], atol=1e-6)


def test_filters_apply_in_order_in_python_in_files_and_in_the_preview(trained):
    encoder, black = TrainedEncoder(trained("down")), np.zeros((9, 9))
    white = encoder.encode(black + 1)
    np.testing.assert_allclose(encoder.encode(black, filter=["edges", "invert"]), white)
    np.testing.assert_allclose(encoder.encode(black, filter="invert,edges"), encoder.encode(black))
    np.save("black.npy", black)
    retina("encode --filter invert -o s.npy --preview p.png", trained("down"), "black.npy")
    np.testing.assert_allclose(np.load("s.npy")[0], white)
    with Image.open("p.png") as sheet:
        assert np.asarray(sheet)[:, :224].min() == 255
