"""The simulator as a torch module, with exact gradients."""

from torch import Tensor, nn

from retina_cli.prosthesis.patient.description import PatientSource
from retina_cli.prosthesis.patient.simulator import DEFAULT_RESOLUTION, Simulator


class TorchSimulator(nn.Module):
    """Stimuli (N, electrodes) to float32 percepts (N, H, W), on the stimuli's device.

    It has no parameters. A pixel's gradient is that of its winning axon segment. Where the whole
    axon is dark, a segment that an electrode could light wins, so a search can start from zero.

    Arguments:
        patient: A `Patient`, a patient file, or "paper".
        resolution: Pixels along each side of the field, from 2 to 512.

    Example:
        >>> import torch
        >>> stimuli = torch.ones(2, 81, requires_grad=True)
        >>> TorchSimulator("paper", resolution=9)(stimuli).sum().backward()
        >>> bool((stimuli.grad > 0).all())
        True
    """

    def __init__(
        self, patient: PatientSource = "paper", resolution: int = DEFAULT_RESOLUTION
    ) -> None:
        super().__init__()
        self.simulator = Simulator(patient, resolution)

    def forward(self, stimuli: Tensor) -> Tensor:
        batch, size = self.simulator.batch_shape(stimuli.shape), self.simulator.resolution
        rows = self.in_model_units(stimuli if batch else stimuli[None])
        percepts = self.simulator.model.differentiable_percepts(rows)
        # NaN loses every comparison, and would otherwise come out as a dark percept.
        percepts = percepts + 0 * rows.detach().flatten(1).sum(dim=1, keepdim=True)
        return percepts.view(*batch, size, size)

    def in_model_units(self, stimuli: Tensor) -> Tensor:
        stimuli = stimuli.float()
        if not self.simulator.patient.limits.in_microamps:
            return stimuli
        return stimuli / stimuli.new_tensor(self.simulator.divisors)

    def seen(self, stimuli: Tensor) -> Tensor:
        """Percepts on the scale of pictures, on which the patient's `white` is 1."""
        return self(stimuli) / self.simulator.patient.white
