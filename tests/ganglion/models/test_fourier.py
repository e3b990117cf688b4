import numpy as np
import pytest
import torch

from retina_cli.ganglion.kernels import spectral


@pytest.mark.parametrize("shape", [(6, 8, 1, 80), (7, 5, 3, 7), (4, 9, 2, 100), (9, 2, 1, 1)])
def test_the_transform_is_numpys_and_its_gradient_is_its_transpose(shape):
    random = torch.Generator().manual_seed(0)
    images = torch.randn(shape, generator=random, requires_grad=True)
    spectra = spectral._transform(images, shape[:2])
    expected = np.fft.rfft2(images.detach().numpy(), axes=(1, 0)).reshape(-1, *shape[2:])
    np.testing.assert_allclose(
        spectra.detach(), np.stack([expected.real, expected.imag], 1), atol=2e-5
    )

    upstream = torch.randn(spectra.shape, generator=random)
    by_torch = torch.view_as_real(torch.fft.rfft2(images, dim=(1, 0))).flatten(0, 1).movedim(3, 1)
    ours, theirs = (torch.autograd.grad(each, images, upstream)[0] for each in (spectra, by_torch))
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
