"""A model observer, who finds the gap of a C of known size at an unknown place."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retina_cli.prosthesis.evaluation.acuity.landolt import DIRECTIONS, GAPS_ACROSS
from retina_cli.prosthesis.evaluation.resampling import PixelGrid, resample

# The observer's own grid follows the letter, so that the simulation's pixels play no part.
CELLS_PER_GAP = 3
# A template reaches two gaps past the letter on each side, to hold its blur.
TEMPLATE_CELLS = (GAPS_ACROSS + 4) * CELLS_PER_GAP


class TemplateObserver:
    """Slides a template for each direction over a noisy percept, and answers with the best match.

    A template is the mean percept of practice trials, each centred on its letter. All four have a
    mean of zero and one length, so total brightness tells the observer nothing.

    Arguments:
        gap_deg: The size of the letter's gap.
        grid: The percepts' pixels.
        percepts, centres, directions: The practice trials, as (N, H, W), (N, 2) and (N,).
    """

    def __init__(
        self,
        gap_deg: float,
        grid: PixelGrid,
        percepts: Tensor,
        centres: np.ndarray,
        directions: np.ndarray,
    ) -> None:
        self.cell_deg, self.grid = gap_deg / CELLS_PER_GAP, grid
        views = self._view(percepts, centres, TEMPLATE_CELLS)
        means = torch.stack([views[directions == at].mean(dim=0) for at in range(len(DIRECTIONS))])
        means -= means.mean(dim=(1, 2), keepdim=True)
        self.templates = functional.normalize(means.flatten(1)).view_as(means)

    def answer(
        self,
        percepts: Tensor,
        centre: np.ndarray,
        reach_deg: float,
        noise: float,
        random: torch.Generator,
    ) -> np.ndarray:
        """The direction of each letter, which lies within `reach_deg` of `centre` in x and y.

        `noise` is the standard deviation of brightness, averaged over a square the size of the gap.
        """
        # A search that stopped at the last possible place would learn from where the light lies.
        margin = math.ceil(reach_deg / self.cell_deg) + CELLS_PER_GAP
        views = self._view(percepts, centre, TEMPLATE_CELLS + 2 * margin)
        views += noise * CELLS_PER_GAP * torch.randn(views.shape, generator=random)
        size = views.shape[1:]
        spectra = torch.fft.rfft2(views)[:, None] * torch.fft.rfft2(self.templates, size).conj()
        matches = torch.fft.irfft2(spectra, size)[..., : 2 * margin + 1, : 2 * margin + 1]
        return matches.amax(dim=(2, 3)).argmax(dim=1).numpy()

    def _view(self, percepts: Tensor, centres: np.ndarray, cells: int) -> Tensor:
        window = PixelGrid.square(centres, cells * self.cell_deg, cells)
        return resample(percepts, self.grid, window)
