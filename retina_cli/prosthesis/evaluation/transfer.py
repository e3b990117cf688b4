"""An encoder at work for another patient, field or resolution than it was made for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from retina_cli.core.errors import RetinaError
from retina_cli.prosthesis.evaluation.resampling import PixelGrid, resample
from retina_cli.prosthesis.inference.trained import TrainedEncoder
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.limits import Limits
from retina_cli.prosthesis.patient.sampling import default_resolution
from retina_cli.prosthesis.runs import EncoderRun


class TransferredEncoder(TrainedEncoder):
    """Its `encode_tensor` takes targets on the field of `patient`, and keeps to that one's limits.

    It sees the part of a target that falls on its own field, and any search still goes through its
    own patient: it knows nothing of the other.
    """

    def __init__(self, run: EncoderRun, device: str, patient: Patient, resolution: int) -> None:
        _check_same_device(run, patient)
        super().__init__(run, device)
        self._offered = PixelGrid.of_field(patient.layout.field, resolution)
        self._own = PixelGrid.of_field(run.patient.layout.field, run.resolution)
        self._limits = Limits(patient).to(self.device)

    def encode_tensor(self, targets: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        seen = resample(targets, self._offered, self._own).clamp(0, 1)
        return self._limits(super().encode_tensor(seen, *args, **kwargs))


def encoder_for(run: EncoderRun, device: str, patient: Patient, resolution: int) -> TrainedEncoder:
    if (patient, resolution) == (run.patient, run.resolution):
        return TrainedEncoder(run, device)
    return TransferredEncoder(run, device, patient, resolution)


def on_field(patient: Patient, field: Sequence[float] | None) -> Patient:
    if field is None or np.array_equal(field, patient.layout.field):
        return patient
    return patient.replace(field_deg=field)


def resolution_for(run: EncoderRun, patient: Patient) -> int:
    """The run's own, unless on another field its pixels would miss phosphenes between them."""
    if np.array_equal(patient.layout.field, run.patient.layout.field):
        return run.resolution
    return max(run.resolution, default_resolution(patient))


def _check_same_device(run: EncoderRun, other: Patient) -> None:
    def described(patient: Patient) -> list[str]:
        return [
            f"{len(patient.layout):,} electrodes",
            "currents in µA" if patient.limits.in_microamps else "currents in the model's units",
            "an amplitude, a frequency and a phase" if patient.pulsed else "an amplitude alone",
        ]

    differences = list(zip(described(run.patient), described(other), strict=True))
    names = zip(run.patient.layout.names, other.layout.names, strict=False)
    differences += [
        (f"electrode {ours}", f"{theirs} in its place") for ours, theirs in names if ours != theirs
    ]
    for ours, theirs in differences:
        if ours != theirs:
            raise RetinaError(
                f"{run.path} has {ours}, and that patient has {theirs}. Train a run for that "
                "patient, and rank the two with `retina eval --field XMIN XMAX YMIN YMAX`."
            )
