"""What a device can deliver, as a layer that ends every encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError, listing
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.patient.electrode_limits import (
    BELOW_CHARGE,
    amplitude_range,
    away_from_zero,
    levels_of,
    towards_zero,
)

# Keeps a float32 sum under `max_total` in whatever order it is added up.
BELOW_TOTAL = 1 - 1e-5
# Each rank of precedence takes this share off a value, so that every runtime breaks ties alike.
HANDICAP = 1e-6


class Limits(nn.Module):
    """Maps any stimuli to stimuli within the patient's limits, in the patient's units.

    In turn: clip to `amplitude` and the charge density, silence `dead`, keep the `max_active`
    strongest, scale down to `max_total`, and round to `levels`. In microamps, a current below its
    threshold goes to the nearer of that and zero. Under the biphasic model, frequency and phase are
    clipped to their ranges, and an electrode that is off has the lowest of both.

    Gradients pass straight through rounding. A value that was clipped keeps its gradient only if
    descent would move it back towards the allowed range.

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
        self.bounds = bounds = patient.limits
        self.shape, self.pulsed = patient.stimulus_shape, patient.pulsed
        each = patient.electrode_limits
        self.alive, self.floor = _constant(each.usable), _constant(each.floor)
        self.thresholds, self.charge = _constant(patient.thresholds), _constant(each.charge)
        self.active = min(bounds.max_active or self.shape[0], self.shape[0])
        self.low, self.high = towards_zero(np.array(bounds.amplitude)).tolist()
        if bounds.max_active or (bounds.max_total and self.stepped):
            self.handicap = _constant(1 - HANDICAP * patient.layout.precedence)
        if bounds.step:
            self.levels = _constant(levels_of(bounds))
            self.lowest = -bounds.whole_steps(-bounds.amplitude[0])
        units = patient.thresholds
        if self.pulsed:
            least, most = np.array(list(bounds.timing.values())).T
            units = np.column_stack([units, np.broadcast_to(most, (len(units), 2))])
            # One value may have no float32 on both sides. The charge limit then wants the lower.
            most = np.tile(towards_zero(most), (len(units), 1))
            least = np.minimum(away_from_zero(least), most[0])
            longest = BELOW_CHARGE * each.charge / np.maximum(each.floor, 1e-9)
            most[:, 1] = longest.clip(least[1], most[:, 1])
            self.least_timing, self.most_timing = _constant(least), _constant(most)
        self.units = _constant(units)
        """What encoders count in: thresholds, and the highest frequency and phase duration."""

    @property
    def stepped(self) -> bool:
        """Whether a faint stimulus is rounded to nothing."""
        return self.bounds.in_microamps or bool(self.bounds.step)

    def forward(self, proposed: Tensor, leak: float = 0.0) -> Tensor:
        """`leak` is the share of its gradient that an electrode keeps if it was switched off in
        favour of stronger ones. A small share lets training switch it on again. A share of 1 would
        make all amplitudes grow without end, as each tries to overtake the others."""
        if tuple(proposed.shape[1:]) != self.shape:
            raise RetinaError(
                f"Stimuli have shape {tuple(proposed.shape)}, and this patient needs "
                f"(N, {listing(self.shape)})."
            )
        if not self.pulsed:
            return self._amplitudes(proposed, self.bounds.shortest_phase_ms, leak)
        timing = _clip(proposed[..., 1:], self.least_timing, self.most_timing)
        amplitudes = self._amplitudes(proposed[..., 0], timing[..., 1].detach(), leak)[..., None]
        return torch.cat([amplitudes, timing.where(amplitudes > 0, self.least_timing)], dim=2)

    def _amplitudes(self, proposed: Tensor, phases: Tensor | float, leak: float) -> Tensor:
        low, high = amplitude_range((self.low, self.high), self.floor, self.charge, phases)
        stimuli = _clip(proposed, low, high) * self.alive
        # Clipped values would tie.
        wanted = proposed.detach().abs() / self.thresholds * (stimuli != 0)
        if self.active < len(self.alive):
            chosen = torch.zeros_like(stimuli).scatter(1, self._largest(wanted, self.active), 1.0)
            stimuli = _straight_through(stimuli * chosen, stimuli * chosen.clamp(min=leak))
        if total := self.bounds.max_total:
            room = total * BELOW_TOTAL
            stimuli = stimuli * (room / stimuli.abs().sum(dim=1, keepdim=True).clamp(min=room))
        given = stimuli.detach()
        if self.bounds.in_microamps:
            magnitudes = self._off_or_above_floor(given.abs(), wanted)
            given = torch.where(given < 0, 0 - magnitudes, magnitudes)
        if self.bounds.step:
            given = self._round(given, low, high, self.bounds.step)
        return _straight_through(given, stimuli)

    def _off_or_above_floor(self, stimuli: Tensor, wanted: Tensor) -> Tensor:
        floors = self.floor * (stimuli >= self.floor / 2)
        surplus = (stimuli - self.floor).clamp(min=0)
        if not (total := self.bounds.max_total):
            return torch.where(floors > 0, torch.maximum(stimuli, floors), 0.0)
        # The strongest stay on for as long as the total has room for their floors.
        order = self._largest(wanted, len(self.alive))
        fits = floors.gather(1, order).double().cumsum(dim=1) <= total
        floors = floors * torch.zeros_like(floors).scatter(1, order, fits.float())
        surplus = surplus * (floors > 0)
        spare = (total * BELOW_TOTAL - floors.sum(dim=1, keepdim=True)).clamp(min=0)
        share = (spare / surplus.sum(dim=1, keepdim=True).clamp(min=1e-20)).clamp(max=1)
        return torch.minimum(floors + share * surplus, torch.maximum(stimuli, floors))

    def _round(self, stimuli: Tensor, low: Tensor, high: Tensor, step: float) -> Tensor:
        # The factor undoes the rounding of a level towards zero.
        most = (torch.where(stimuli < 0, -low, high) / step * (1 + 3e-7)).floor()
        least = (self.floor / step).round() * (stimuli != 0)
        steps = torch.maximum(torch.minimum(stimuli.abs() / step, most), least)
        whole = steps.floor()
        remainder = steps - whole
        up = remainder >= 0.5
        if self.bounds.max_total:
            # Only as many round up as the total has room for, the nearest first. A stimulus that
            # fills the total keeps all of it, or else one that is spread thinly would go dark.
            total = self.bounds.whole_steps(self.bounds.max_total)
            up = up | (steps.sum(dim=1, keepdim=True) > total - 0.5)
            spare = total - whole.sum(dim=1, keepdim=True)
            order = self._largest(remainder, len(self.alive))
            turn = torch.arange(len(self.alive), device=order.device).expand_as(order)
            up = up & (torch.zeros_like(order).scatter(1, order, turn) < spare)
        index = ((whole + up.float()) * stimuli.sign()).long() - self.lowest
        return self.levels[index.clamp(0, len(self.levels) - 1)]

    def _largest(self, values: Tensor, count: int) -> Tensor:
        """Where each row's largest values are. The winners of a tie lie all over the array."""
        return (values * self.handicap).topk(count, dim=1).indices


def amplitudes_of(stimuli: Tensor) -> Tensor:
    """(N, electrodes), under any model."""
    return stimuli if stimuli.ndim == 2 else stimuli[..., 0]


def with_amplitudes(stimuli: Tensor, amplitudes: Tensor) -> Tensor:
    if stimuli.ndim == 2:
        return amplitudes
    return torch.cat([amplitudes[..., None], stimuli[..., 1:]], dim=2)


class _InwardClip(torch.autograd.Function):
    """With no gradient, a clipped value could never come back. With all of it, a value that is
    pushed outwards would grow for ever, to no effect."""

    @staticmethod
    def forward(context: Any, values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        clipped = values.clamp(low, high)
        context.save_for_backward(values - clipped, low < high)
        return clipped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        excess, free = context.saved_tensors
        return gradient * ((excess * gradient >= 0) & free), None, None


def _clip(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    if values.requires_grad:
        return _InwardClip.apply(values, low, high)
    return torch.maximum(torch.minimum(values, high), low)


def _constant(values: np.ndarray) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.float32), persistent=False)


def _straight_through(value: Tensor, gradient_of: Tensor) -> Tensor:
    if not gradient_of.requires_grad:
        return value
    return value.detach() + (gradient_of - gradient_of.detach())
