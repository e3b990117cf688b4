"""The simulator as a torch module, with exact gradients."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError, unknown
from retina_cli.prosthesis.patient.description import PatientSource
from retina_cli.prosthesis.patient.placement import POSE, on_retina
from retina_cli.prosthesis.patient.simulator import DEFAULT_RESOLUTION, Simulator

if TYPE_CHECKING:
    from retina_cli.prosthesis.phosphenes.by_constants import PerceptsByConstants

SPREADS = ("rho_um", "lambda_um")
CONSTANTS = (*SPREADS, *POSE)


class TorchSimulator(nn.Module):
    """Stimuli (N, electrodes) to float32 percepts (N, H, W), on the stimuli's device.

    It has no parameters. A pixel's gradient is that of its winning axon segment. Where the whole
    axon is dark, a segment that an electrode could light wins, so a search can start from zero.

    Arguments:
        patient: A `Patient`, a patient file, or "paper".
        resolution: Pixels along each side of the field, from 2 to 512.

    Example:
        >>> stimuli = torch.ones(2, 81, requires_grad=True)
        >>> TorchSimulator("paper", resolution=9)(stimuli).sum().backward()
        >>> bool((stimuli.grad > 0).all())
        True
        >>> rho = torch.tensor(300.0, requires_grad=True)
        >>> TorchSimulator("paper", resolution=9)(stimuli, rho_um=rho).sum().backward()
        >>> bool(rho.grad > 0)
        True
    """

    def __init__(
        self, patient: PatientSource = "paper", resolution: int = DEFAULT_RESOLUTION
    ) -> None:
        super().__init__()
        self.simulator = Simulator(patient, resolution)

    def forward(self, stimuli: Tensor, **constants: Tensor | float) -> Tensor:
        """`constants` replace the patient's `rho_um`, `lambda_um`, `x_um`, `y_um` or
        `rotation_deg` in this call, and get gradients. The field stays where it is."""
        batch, size = self.simulator.batch_shape(stimuli.shape), self.simulator.resolution
        rows = self.in_model_units(stimuli if batch else stimuli[None])
        if constants:
            percepts = self._with_constants(rows, constants)
        else:
            self.simulator.check_coverage()
            percepts = self.simulator.model.differentiable_percepts(rows)
        # NaN loses every comparison, and would otherwise come out as a dark percept.
        percepts = percepts + 0 * rows.detach().flatten(1).sum(dim=1, keepdim=True)
        return percepts.view(*batch, size, size)

    @cached_property
    def _by_constants(self) -> "PerceptsByConstants":
        from retina_cli.prosthesis.phosphenes.by_constants import PerceptsByConstants

        return PerceptsByConstants(self.simulator.model)

    def _with_constants(self, rows: Tensor, given: dict[str, Tensor | float]) -> Tensor:
        patient = self.simulator.patient
        stated = {key: value for key, value in patient.as_keys().items() if key in CONSTANTS}
        for key in given.keys() - stated.keys():
            raise RetinaError(unknown("constant", key, stated))
        for key, value in given.items():
            number = torch.as_tensor(value)
            if number.numel() != 1 or not number.isfinite() or (key in SPREADS and number <= 0):
                raise RetinaError(
                    f"{key} must be one {'positive' if key in SPREADS else 'finite'} number."
                )
        keys = {
            key: torch.as_tensor(value).to(rows).reshape(())
            for key, value in (stated | given).items()
        }
        offsets = rows.new_tensor(patient.layout.offsets, dtype=torch.complex64)
        places = torch.view_as_real(on_retina(offsets, *(keys[key] for key in POSE)))
        return self._by_constants(rows, places, keys["rho_um"], keys.get("lambda_um"))

    def in_model_units(self, stimuli: Tensor) -> Tensor:
        if stimuli.is_complex():
            raise RetinaError("Stimuli must be real numbers, and these are complex.")
        stimuli = stimuli.float()
        if not self.simulator.patient.limits.in_microamps:
            return stimuli
        return stimuli / stimuli.new_tensor(self.simulator.divisors)

    def seen(self, stimuli: Tensor) -> Tensor:
        """Percepts on the scale of pictures, on which the patient's `white` is 1."""
        return self(stimuli) / self.simulator.patient.white
