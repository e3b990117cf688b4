import pytest
import torch
from torch.nn import functional

from retina_cli.ganglion.kernels import spectral


def by_torch(images, weight):
    return functional.conv2d(images.permute(3, 2, 0, 1), weight).permute(2, 3, 1, 0)


@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((6, 8, 1, 80), 3), ((7, 5, 3, 7), 2), ((4, 9, 2, 100), 4), ((9, 1, 1, 1), 1)],
)
def test_a_convolution_and_its_gradients_are_torchs(shape, kernel):
    torch.manual_seed(0)
    images = torch.randn(shape, requires_grad=True)
    weight = torch.randn(3, shape[2], kernel, kernel, requires_grad=True)
    ours, theirs = spectral.convolve(images, weight), by_torch(images, weight)
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)

    upstream = torch.randn(ours.shape)
    gradients = (torch.autograd.grad(each, (images, weight), upstream) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_a_prediction_follows_weights_that_change_in_place():
    torch.manual_seed(0)
    images, weight = torch.randn(6, 6, 2, 4), torch.randn(3, 2, 3, 3)
    with torch.no_grad():
        spectral.convolve(images, weight)
        weight.data[0] += 1
        torch.testing.assert_close(spectral.convolve(images, weight), by_torch(images, weight))
