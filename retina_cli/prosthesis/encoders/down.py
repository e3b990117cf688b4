"""The baseline: each electrode gets the mean of the picture around it, times one gain."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from retina_cli.core.errors import UsageError
from retina_cli.core.training.loop import Schedule
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.encoders.base import Encoder
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.placement import Layout

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import Lesson

SAMPLES_A_SIDE = 256
PIXELS_TO_FIT_ON = 1 << 21


class Downsampling(Encoder):
    """Area downsampling at the electrodes' true places in the visual field."""

    class Options(Schedule):
        epochs: int | None = 0
        placement: Literal["true", "grid"] = "true"
        """'grid' is the paper's: the picture is resized to the array's rows and columns."""

    paper: ClassVar = {"placement": "grid"}
    learns_from_pairs = False

    def __init__(self, patient: Patient, resolution: int, options: Any) -> None:
        super().__init__(patient, resolution, options)
        self.areas = nn.Buffer(torch.zeros(self.electrodes, self.pixels))
        self.gain = nn.Parameter(torch.ones(()))

    def propose(self, targets: Tensor) -> Tensor:
        return self.gain * targets.flatten(1) @ self.areas.T

    @torch.no_grad()
    def prepare(self, lesson: "Lesson") -> None:
        """Search for the gain through the simulator: limits make the error far from quadratic."""
        self.areas.copy_(torch.from_numpy(self._areas()))
        targets = lesson.tensor(
            lesson.targets[: PIXELS_TO_FIT_ON // self.pixels].at(self.resolution)
        )

        def error(gain: float) -> float:
            self.gain.fill_(gain)
            return self.loss((targets,), lesson).item()

        low, high = self.patient.amplitude
        top = max(high, -low)
        best = min(np.geomspace(min(1e-3, top), max(10, 10 * top), 20), key=error)
        for span in (1.6, 1.1, 1.02):
            best = min(best * np.geomspace(1 / span, span, 9), key=error)
        self.gain.fill_(best)

    def _areas(self) -> np.ndarray:
        patient, size = self.patient, self.resolution
        if self.options.placement == "true":
            return electrode_areas(self.layout, size)
        if patient.implant != "grid":
            raise UsageError("The paper's downsampling needs a grid implant. Use --preset quick.")
        return np.kron(
            Frame(patient.rows).coverage(size, size), Frame(patient.cols).coverage(size, size)
        )


def electrode_areas(layout: Layout, resolution: int) -> np.ndarray:
    """(electrodes, pixels): weights that average over the points nearest to each electrode."""
    from scipy.spatial import KDTree

    fine = -(-SAMPLES_A_SIDE // resolution)
    # Pixel centres run from end to end of the field, so the outer pixels overhang it.
    along = ((np.arange(resolution * fine) + 0.5) / fine - 0.5) / (resolution - 1)
    xmin, xmax, ymin, ymax = layout.field
    x, y = np.meshgrid(xmin + along * (xmax - xmin), ymax - along * (ymax - ymin))
    tree = KDTree(layout.degrees)
    spacing = np.median(tree.query(layout.degrees, k=2)[0][:, 1])
    distance, owner = tree.query(np.stack([x, y], axis=-1))
    row, column = np.indices(x.shape) // fine
    areas = np.zeros((len(layout), resolution**2), np.float32)
    np.add.at(areas, (owner, row * resolution + column), distance <= 0.75 * spacing)
    return areas / np.maximum(areas.sum(axis=1, keepdims=True), 1)
