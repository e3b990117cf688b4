"""The error that an encoder lowers: for the stated patient, or for one not known exactly."""

import torch
from torch import Tensor

from retina_cli.prosthesis.patient.limits import amplitudes_of, with_amplitudes
from retina_cli.prosthesis.patient.plausible import PlausiblePatients
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator


class ExpectedError:
    """The mean squared error of each stimulus's percept, on the scale of pictures.

    Unless it is `exact`, a call is one draw: it adds amplitude noise, fails electrodes, takes one
    of the plausible patients, and counts light outside the field as error.
    """

    def __init__(self, simulator: TorchSimulator, exact: bool) -> None:
        self.simulator, self.exact = simulator, exact
        self.patient = simulator.simulator.patient
        self.plausible = PlausiblePatients(simulator.simulator)

    @property
    def draws(self) -> int:
        """How many calls it takes to meet every plausible patient."""
        return 1 if self.exact else len(self.plausible.models)

    def __call__(
        self, stimuli: Tensor, targets: Tensor, turn: int, random: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The errors (N,) and the percepts (N, H, W). `turn` chooses the patient."""
        if self.exact:
            percepts = self.simulator.seen(stimuli)
            return mse_of_each(percepts, targets), percepts
        doubt, white = self.patient.doubt, self.patient.white
        faulty = with_faults(stimuli, doubt.amplitude_noise, doubt.failure_rate, random)
        rows = self.simulator.in_model_units(faulty)
        model = self.plausible.models[turn % self.draws]
        percepts = model.differentiable_percepts(rows).view_as(targets) / white
        return mse_of_each(percepts, targets) + self.stray(faulty), percepts

    def stray(self, stimuli: Tensor) -> Tensor:
        """(N,): what the light outside the field adds to the mean squared error inside it."""
        rows = self.simulator.in_model_units(stimuli)
        light = self.plausible.surround.differentiable_percepts(rows) / self.patient.white
        squares = light.square() @ light.new_tensor(self.plausible.outside)
        return squares / self.simulator.simulator.resolution**2


def mse_of_each(percepts: Tensor, targets: Tensor) -> Tensor:
    """(N, H, W) to (N,)."""
    return (percepts - targets).square().mean(dim=(1, 2))


def with_faults(
    stimuli: Tensor, noise: float, failure_rate: float, random: torch.Generator | None = None
) -> Tensor:
    """Noise multiplies each amplitude, and never turns its sign."""
    amplitudes = amplitudes_of(stimuli)
    gains = (1 + noise * torch.randn(amplitudes.shape, generator=random)).clamp(min=0)
    gains = gains * (torch.rand(amplitudes.shape, generator=random) >= failure_rate)
    return with_amplitudes(stimuli, amplitudes * gains.to(amplitudes.device))
