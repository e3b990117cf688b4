"""Gradient steps on each stimulus, through the exact simulator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

# A longer search can afford bolder steps.
RATE_PER_STEP, LOWEST_RATE, HIGHEST_RATE = 0.001, 0.01, 0.4
# Lets an electrode that is off take the place of one that is on.
LEAK = 0.1
# `optimum` refines for this many steps at a time: each start, and then the best ever more gently.
OPTIMUM_STEPS, POLISHING = 300, (1, 0.3, 0.1)
# It adds random starts, which take bolder steps.
RANDOM_STARTS, RANDOM_BOLDNESS = 2, 3


def refine(
    stimuli: Tensor,
    targets: Tensor,
    simulator: TorchSimulator,
    limits: Limits,
    steps: int,
    boldness: float = 1.0,
) -> Tensor:
    """The best deliverable stimulus met in `steps` steps, the given one included."""
    best, lowest = stimuli.clone(), _errors(simulator, stimuli, targets)
    size = _typical_amplitude(simulator, limits, targets)
    rate = boldness * min(max(RATE_PER_STEP * steps, LOWEST_RATE), HIGHEST_RATE)
    # A dark axon has no gradient, so the search starts a hair away from zero.
    scaled = torch.where(stimuli == 0, 1e-3 * (size > 0), stimuli / size.clamp(min=1e-12))
    mean, square = torch.zeros_like(scaled), torch.zeros_like(scaled[:, :1])
    for step in range(1, steps + 2):
        with torch.enable_grad():
            candidates = limits(scaled.requires_grad_() * size, LEAK)
            errors = _errors(simulator, candidates, targets)
        better = errors.detach() < lowest
        best[better], lowest[better] = candidates.detach()[better], errors.detach()[better]
        if step > steps:
            break
        # Adam, with one step size for each stimulus so that the gradient keeps its direction.
        (gradient,) = torch.autograd.grad(errors, scaled, torch.ones_like(errors))
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square().mean(dim=1, keepdim=True), 0.01)
        move = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-20)
        moved = (scaled.detach() - rate * (1 - (step - 1) / steps) * move) * size
        scaled = moved.clamp(limits.low, limits.high) / size.clamp(min=1e-12)
    return best


def optimum(
    starts: Sequence[Tensor], targets: Tensor, simulator: TorchSimulator, limits: Limits
) -> Tensor:
    """The best that long refinement finds from each of `starts` and from random stimuli."""
    random = torch.Generator().manual_seed(0)
    size = _typical_amplitude(simulator, limits, targets)
    draws = torch.rand(RANDOM_STARTS, *starts[0].shape, generator=random).to(size.device)
    bold = [limits(draw * size) for draw in draws]
    found = [refine(start, targets, simulator, limits, OPTIMUM_STEPS) for start in starts]
    found += [
        refine(start, targets, simulator, limits, OPTIMUM_STEPS, RANDOM_BOLDNESS) for start in bold
    ]
    errors = torch.stack([_errors(simulator, stimuli, targets) for stimuli in found])
    best = torch.stack(found)[errors.argmin(dim=0), torch.arange(len(targets))]
    for boldness in POLISHING:
        best = refine(best, targets, simulator, limits, OPTIMUM_STEPS, boldness)
    return best


def _errors(simulator: TorchSimulator, stimuli: Tensor, targets: Tensor) -> Tensor:
    return (simulator(stimuli) - targets).square().mean(dim=(1, 2))


def _typical_amplitude(simulator: TorchSimulator, limits: Limits, targets: Tensor) -> Tensor:
    """(N, 1): the size of the amplitudes that a target calls for, which sets that of the steps."""
    largest = max(limits.high, -limits.low)
    if not simulator.simulator.model.scales_with_stimulus:
        return torch.full_like(targets[:, :1, 0], largest)
    # Twice the amplitude at which all electrodes together match the target's brightest pixel.
    brightness = simulator(limits.alive).amax().clamp(min=1e-6)
    return (2 * (targets.flatten(1).amax(dim=1, keepdim=True) / brightness)).clamp(max=largest)
