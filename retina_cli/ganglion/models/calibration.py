"""The gain and offset before a softplus that put each cell's predictions on the right scale.

Training leaves them wrong. A short run gives rates that are far too flat, and a run that has
overfitted gives rates that swing too far on a new movie. So validation data choose the gain. They
do not choose the mean rate, since cells often run down or are lost late in a recording.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

# The gains that are tried, on a drive of unit variance.
LOG_GAINS = torch.linspace(-2.5, 3.5, 61)
# Prior standard deviations: of the cells' typical log gain, and of each cell's around that.
SHARED_SPREAD, OWN_SPREAD = 2.0, 0.5
# Errors are summed over this many bins before their scatter is taken, since neighbours are alike.
BINS_A_BLOCK = 32
NEWTON_STEPS = 8


def gains_and_offsets(
    training: Tensor, validation: Tensor, recorded: Tensor, is_trace: bool
) -> tuple[Tensor, Tensor]:
    """(cells,) each, for `softplus(gain * drive + offset)`, whose mean in training is then 1.

    `training` and `validation` are drives (T, cells), and `recorded` the validation responses.
    """
    centre, spread = training.mean(dim=0), training.std(dim=0).clamp(min=1e-3)
    training, validation = (training - centre) / spread, (validation - centre) / spread
    log_gains = LOG_GAINS.to(training)
    trials = (softplus(gain * validation + _offsets(gain * training)) for gain in log_gains.exp())
    errors = torch.stack([_slope_errors(rates, recorded, is_trace) for rates in trials])
    gains = _pooled(log_gains, -errors.square() / 2).exp()
    return gains / spread, _offsets(gains * training) - gains * centre / spread


def _offsets(drive: Tensor) -> Tensor:
    """Those that give each cell a mean softplus of 1."""
    offsets = torch.ones_like(drive[0])
    for _ in range(NEWTON_STEPS):
        shifted = drive + offsets
        offsets -= (softplus(shifted).mean(dim=0) - 1) / shifted.sigmoid().mean(dim=0)
    return offsets


def _slope_errors(rates: Tensor, recorded: Tensor, is_trace: bool) -> Tensor:
    """By how many standard errors each cell's responses swing more than these rates do.

    A change of level does not count: it is a factor for spikes, and a shift for a trace. The
    standard error comes from the data's own scatter, so that one artefact counts for little.
    """
    rates = rates.where(~recorded.isnan(), torch.nan)
    our_mean, their_mean = rates.nanmean(dim=0), recorded.nanmean(dim=0)
    swings = rates - our_mean
    if is_trace:
        errors, leverage = recorded - their_mean - swings, swings
    else:
        errors = recorded - rates * their_mean / our_mean
        # A further spike also raises the factor, and with it every expected swing.
        leverage = swings - swings.square().nanmean(dim=0) / our_mean
    terms = (errors * leverage).nan_to_num()
    size = min(BINS_A_BLOCK, len(terms))
    blocks = terms.unfold(0, size, size).sum(dim=2)
    return blocks.sum(dim=0) / blocks.norm(dim=0).clamp(min=1e-12)


def _pooled(values: Tensor, log_likelihoods: Tensor) -> Tensor:
    """Each cell's posterior mean, from (values, cells). One with little data follows the rest."""
    log_priors = (-(((values - values[:, None]) / OWN_SPREAD) ** 2) / 2).log_softmax(dim=1)
    joint = log_priors[..., None] + log_likelihoods  # (typical values, values, cells)
    typical = joint.logsumexp(dim=1).sum(dim=1) - (values / SHARED_SPREAD) ** 2 / 2
    return typical.softmax(dim=0) @ (values @ joint.softmax(dim=1))
