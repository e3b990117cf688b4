"""Percepts from stimuli, for numpy arrays."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import spans
from retina_cli.core.training.devices import choose_device
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.placement import Layout
from retina_cli.prosthesis.phosphenes.axon_map import kernel
from retina_cli.prosthesis.phosphenes.axon_map.geometry import (
    Geometry,
    check_resolution,
    geometry_file,
    read_geometry,
)

NO_WINNERS = np.empty((0, 0, 0), np.float32)
BYTES_PER_BATCH = 1 << 25


class Simulator:
    """pulse2percept's Axon Map model: stimuli (N, electrodes) to percepts (N, H, W)."""

    def __init__(
        self, patient: Patient | str | Path = "paper", resolution: int = 28, device: str = "cpu"
    ) -> None:
        check_resolution(resolution)
        self.patient = Patient.load(patient)
        self.resolution = resolution
        self.device = choose_device(device)
        self.layout = Layout.of(self.patient)

    @property
    def electrodes(self) -> list[str]:
        return self.layout.names.tolist()

    @cached_property
    def geometry(self) -> Geometry:
        return read_geometry(geometry_file(self.patient, self.resolution))

    @property
    def batch_size(self) -> int:
        """How many percepts to hold at once."""
        return max(2, BYTES_PER_BATCH // (4 * self.resolution**2 * kernel.LANES)) * kernel.LANES

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Accept (electrodes,) and (N, electrodes)."""
        if len(shape) not in (1, 2) or shape[-1] != len(self.layout):
            raise RetinaError(
                f"Stimuli have shape {tuple(shape)}, and this patient needs "
                f"(N, {len(self.layout)}): one column for each electrode."
            )

    def __call__(self, stimuli: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            stimuli = np.asarray(stimuli, np.float32)
        self.check_shape(stimuli.shape)
        if not np.isfinite(stimuli).all():
            raise RetinaError("Stimuli hold NaN or infinity. Remove or fill those values.")
        rows = np.require(np.atleast_2d(stimuli), requirements=["C", "W"])
        out = np.empty((len(rows), self.resolution**2), np.float32)
        if self.device == "cpu":
            kernel.percepts(self.geometry, rows, out, NO_WINNERS)
        else:
            for batch in spans(len(rows), self.batch_size):
                out[batch] = self._dense.simulate(rows[batch])
        return out.reshape(*stimuli.shape[:-1], self.resolution, self.resolution)

    @cached_property
    def _dense(self) -> Any:
        from retina_cli.prosthesis.phosphenes.axon_map.dense import DenseAxonMap

        return DenseAxonMap(self.geometry, len(self.layout), self.resolution).to(self.device)
