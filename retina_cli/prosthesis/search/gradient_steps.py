"""Adam on each stimulus. It needs many more rounds than `newton`, and assumes less."""

import torch
from torch import Tensor

from retina_cli.prosthesis.patient.expected_error import mse_of_each
from retina_cli.prosthesis.patient.limits import Limits, amplitudes_of, with_amplitudes
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

STEPS, RATE = 300, 0.3
# Lets an electrode that is off take the place of one that is on.
LEAK = 0.1


def gradient_steps(
    stimuli: Tensor,
    targets: Tensor,
    simulator: TorchSimulator,
    limits: Limits,
    boldness: float = 1.0,
) -> Tensor:
    """The best deliverable stimulus met in STEPS steps, the given one included."""
    best, lowest = stimuli.clone(), mse_of_each(simulator.seen(stimuli), targets)
    size = typical_size(simulator, limits, targets)
    rate = boldness * RATE
    scaled = stimuli / size.clamp(min=1e-12)
    mean, square = torch.zeros_like(scaled), torch.zeros_like(scaled[:, :1])
    for step in range(1, STEPS + 2):
        with torch.enable_grad():
            candidates = limits(scaled.requires_grad_() * size, LEAK)
            errors = mse_of_each(simulator.seen(candidates), targets)
        better = errors.detach() < lowest
        best[better], lowest[better] = candidates.detach()[better], errors.detach()[better]
        if step > STEPS:
            break
        # Adam, with one step size for each stimulus so that the gradient keeps its direction.
        (gradient,) = torch.autograd.grad(errors, scaled, torch.ones_like(errors))
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square().mean(dim=1, keepdim=True), 0.01)
        move = mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-20)
        moved = (scaled.detach() - rate * (1 - (step - 1) / STEPS) * move) * size
        moved = with_amplitudes(moved, amplitudes_of(moved).clamp(limits.low, limits.high))
        scaled = moved / size.clamp(min=1e-12)
    return best


def typical_size(simulator: TorchSimulator, limits: Limits, targets: Tensor) -> Tensor:
    """The size of the stimuli that each target calls for, which sets that of the steps."""
    largest = max(limits.high, -limits.low)
    if limits.pulsed:
        return limits.units.expand(len(targets), -1, -1)
    if not simulator.simulator.model.scales_with_stimulus:
        return torch.full_like(targets[:, :1, 0], largest)
    # Twice the amplitude at which all electrodes together match the target's brightest pixel.
    brightness = simulator.seen(limits.alive * limits.units).amax().clamp(min=1e-6)
    peaks = targets.flatten(1).amax(dim=1, keepdim=True)
    return (2 * peaks / brightness * limits.units).clamp(max=largest)
