"""The short cuts by which filters meet a movie give what the plain sums do."""

import numpy as np
import pytest
from scipy import fft

from retina_cli import Recording
from retina_cli.ganglion.filters import excerpts
from retina_cli.ganglion.filters.locating import Gaussians
from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.filters.priors import SpatialBasis


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ((40, 90, 1), Place(20, 50, 4.5)),
        ((30, 35, 3), Place(28, 33, 1.2)),
        ((1, 7, 1), Place(0, 3, 1)),
        ((1, 1, 2), Place(0, 0, 0.5)),
    ],
)
def test_frames_through_a_basis(shape, place, dtype):
    frames = np.random.default_rng(0).integers(256, size=(5, *shape)).astype(dtype)
    basis = SpatialBasis(place, shape, evidence=1000)
    maps = np.array([basis.image(weights) for weights in np.eye(len(basis.groups))])
    expected = np.einsum("thwk,mhwk->tm", frames - 100.0, maps)
    np.testing.assert_allclose(basis.project(frames, 100), expected, rtol=1e-4, atol=0.01)
    gaussian = place.image(shape) / place.image(shape).max()
    expected = np.einsum("thwk,hw->tk", frames - 100.0, gaussian)
    np.testing.assert_allclose(basis.project_centre(frames, 100), expected, rtol=1e-4, atol=0.01)


@pytest.mark.parametrize(("smallest", "error"), [(1, 1e-5), (3, 0.02)])
def test_gaussians_are_matched_on_the_spectrum(smallest, error):
    random, gaussians = np.random.default_rng(0), Gaussians(50, 70, smallest)
    images, gains = random.normal(size=(4, 50, 70)), random.random((50, 70))
    sharpened = fft.idctn(fft.dctn(images, axes=(1, 2)) * gains, axes=(1, 2))
    expected = gaussians.match(sharpened)
    found = gaussians.matcher(gains)(images)
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_an_excerpt_holds_only_the_frames_that_fit(recording, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_HELD_BYTES", 250 * 26 * 30)
    source, ranges = Recording(recording), [[0, 100], [150, 250], [300, 400]]
    excerpt = excerpts.Excerpt.of(source, ranges, 5).holding(1000)
    assert list(excerpt.held) == [0, 150]
    for frames, (start, stop) in zip(excerpt.frames(), ranges, strict=True):
        np.testing.assert_array_equal(frames[..., 0], source.frames[start:stop])
