"""How far each cell's prediction trusts the subunits, rather than the linear-nonlinear fit."""

import torch
from torch import Tensor

SHARES = torch.linspace(0, 1, 41)
# Errors are summed over this many bins before their scatter is taken, since neighbours are alike.
BINS_A_BLOCK = 8


def subunit_shares(linear: Tensor, subunits: Tensor, recorded: Tensor) -> Tensor:
    """(cells,), from the two predictions of validation responses (T, cells).

    Each is the mean of its posterior under a flat prior. It stays near a half where the responses
    cannot tell the two apart, and the mean of two fits is then better than either.
    """
    known = ~recorded.isnan()

    def centred(values: Tensor) -> Tensor:
        values = values.where(known, 0).double()
        return (values - values.sum(dim=0) / known.sum(dim=0).clamp(min=1)) * known

    gap, error = centred(subunits - linear), centred(recorded - linear)
    power = gap.square().sum(dim=0).clamp(min=1e-12)
    best = (gap * error).sum(dim=0) / power
    terms = gap * (error - best * gap)
    blocks = terms[: len(terms) // BINS_A_BLOCK * BINS_A_BLOCK].unflatten(0, (-1, BINS_A_BLOCK))
    variance = blocks.sum(dim=1).square().sum(dim=0) / power**2
    shares = SHARES.to(best)
    return shares @ (-((shares[:, None] - best) ** 2) / (2 * variance + 1e-6)).softmax(dim=0)
