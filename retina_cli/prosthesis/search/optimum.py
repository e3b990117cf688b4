"""The lowest error that a long search finds, against which encoders are measured."""

from collections.abc import Sequence

import torch
from torch import Tensor

from retina_cli.prosthesis.patient.expected_error import mse_of_each
from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator
from retina_cli.prosthesis.search.gradient_steps import gradient_steps, typical_size
from retina_cli.prosthesis.search.newton import NewtonSearch

SOLVER_ROUNDS = 300
# The best start is searched again, ever more gently.
POLISHING = (1, 0.3, 0.1)
# Random starts take bolder steps.
RANDOM_STARTS, RANDOM_BOLDNESS = 2, 3


def optimum(
    starts: Sequence[Tensor], targets: Tensor, simulator: TorchSimulator, limits: Limits
) -> Tensor:
    """For the stated patient. It uses two unlike methods, so that neither's faults set it."""
    random = torch.Generator().manual_seed(0)
    size = typical_size(simulator, limits, targets)
    draws = torch.rand(RANDOM_STARTS, *starts[0].shape, generator=random).to(size.device)
    found = [gradient_steps(start, targets, simulator, limits) for start in starts]
    found += [
        gradient_steps(limits(draw * size), targets, simulator, limits, RANDOM_BOLDNESS)
        for draw in draws
    ]
    solved = NewtonSearch(simulator.simulator, exact=True)(targets.cpu().numpy(), SOLVER_ROUNDS)
    found.append(limits(targets.new_tensor(solved)))
    errors = torch.stack([mse_of_each(simulator.seen(stimuli), targets) for stimuli in found])
    best = torch.stack(found)[errors.argmin(dim=0), torch.arange(len(targets))]
    for boldness in POLISHING:
        best = gradient_steps(best, targets, simulator, limits, boldness)
    return best
