"""What a device can deliver, as a layer that ends every encoder."""

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError
from retina_cli.prosthesis.patient.description import Patient, PatientSource

# Keeps a float32 sum under `max_total` in whatever order it is added up.
BELOW_TOTAL = 1 - 1e-5


class Limits(nn.Module):
    """Maps any (N, electrodes) to stimuli within the patient's limits.

    In turn: clip to `amplitude`, silence `dead`, keep the `max_active` strongest, scale down to
    `max_total`, and round to `levels`. Gradients pass straight through clipping and rounding.

    Arguments:
        patient: A `Patient`, a patient file, or "paper".

    Example:
        >>> limits = Limits(Patient(rows=1, cols=3, amplitude=(0, 1), max_active=2))
        >>> limits(torch.tensor([[0.25, 0.5, 7.0]]))
        tensor([[0.0000, 0.5000, 1.0000]])
    """

    def __init__(self, patient: PatientSource = "paper") -> None:
        super().__init__()
        patient = Patient.load(patient)
        patient.require_amplitudes_only()
        self.bounds = bounds = patient.limits
        alive = patient.layout.alive
        self.alive: Tensor = nn.Buffer(torch.tensor(alive, dtype=torch.float32), persistent=False)
        self.active = min(bounds.max_active or len(alive), len(alive))
        self.low, self.high = _towards_zero(np.array(bounds.amplitude)).tolist()
        if bounds.step:
            low, high = bounds.amplitude
            self.lowest, self.highest = -bounds.whole_steps(-low), bounds.whole_steps(high)
            grid = np.arange(self.lowest, self.highest + 1) * bounds.step
            levels = torch.from_numpy(_towards_zero(grid.clip(low, high)))
            self.levels = nn.Buffer(levels, persistent=False)

    def forward(self, proposed: Tensor, leak: float = 0.0) -> Tensor:
        """Electrodes that lose to stronger ones get `leak` of their gradient. With all of it,
        every electrode would grow for ever in a race to be among the strongest."""
        if proposed.ndim != 2 or proposed.shape[1] != len(self.alive):
            raise RetinaError(
                f"Stimuli have shape {tuple(proposed.shape)}, and this patient needs "
                f"(N, {len(self.alive)})."
            )
        stimuli, share = proposed.clamp(self.low, self.high) * self.alive, self.alive
        if self.active < len(self.alive):
            wanted = proposed.abs() * (stimuli != 0)  # Clipped values would tie.
            chosen = torch.zeros_like(stimuli).scatter(1, _largest(wanted, self.active), 1.0)
            stimuli, share = stimuli * chosen, share * chosen.clamp(min=leak)
        stimuli = _straight_through(stimuli, proposed * share)
        if total := self.bounds.max_total:
            room = total * BELOW_TOTAL
            stimuli = stimuli * (room / stimuli.abs().sum(dim=1, keepdim=True).clamp(min=room))
        if self.bounds.step:
            stimuli = _straight_through(self._round(stimuli.detach(), self.bounds.step), stimuli)
        return stimuli

    def _round(self, stimuli: Tensor, step: float) -> Tensor:
        steps = (stimuli / step).clamp(self.lowest, self.highest)
        whole = steps.abs().floor()
        remainder = steps.abs() - whole
        up = remainder >= 0.5
        if self.bounds.max_total:
            # Only as many round up as the total has room for, the nearest first.
            spare = self.bounds.whole_steps(self.bounds.max_total) - whole.sum(dim=1, keepdim=True)
            order = _largest(remainder, len(self.alive))
            turn = torch.arange(len(self.alive), device=order.device).expand_as(order)
            up = up & (torch.zeros_like(order).scatter(1, order, turn) < spare)
        return self.levels[((whole + up.float()) * steps.sign()).long() - self.lowest]

    def excess(self, proposed: Tensor) -> Tensor:
        """How far a proposal strays past `amplitude`. As a penalty, it keeps training in range."""
        return (proposed - proposed.clamp(self.low, self.high)).square().mean()


def _largest(values: Tensor, count: int) -> Tensor:
    """Where each row's largest values are. Ties go to the first electrode, on any runtime."""
    handicap = 1 - 1e-6 * torch.arange(values.shape[1], device=values.device)
    return (values * handicap).topk(count, dim=1).indices


def _straight_through(value: Tensor, gradient_of: Tensor) -> Tensor:
    if not gradient_of.requires_grad:
        return value
    return value.detach() + (gradient_of - gradient_of.detach())


def _towards_zero(values: np.ndarray) -> np.ndarray:
    """The float32 values nearest to `values` that are no larger in magnitude."""
    nearest = values.astype(np.float32)
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, np.float32(0)), nearest)
