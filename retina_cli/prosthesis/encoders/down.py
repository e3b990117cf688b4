"""The baseline: each electrode gets the mean of the picture around it, times one gain."""

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.training.loop import Epochs
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.encoders.base import Encoder, EncoderOptions
from retina_cli.prosthesis.phosphenes.layout import Layout

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.training_data import TrainingData

# The field is sampled this finely to find each electrode's share of a pixel.
SAMPLES_A_SIDE = 256
# An electrode averages no further out than this many pitches: just past a square cell's corner.
FARTHEST = 0.75
PIXELS_TO_FIT_ON = 1 << 21
# After a coarse search, the gain is sought within each of these factors of the best so far.
NARROWING = (1.6, 1.1, 1.02)


class DownOptions(EncoderOptions):
    epochs: Epochs = 0
    placement: Literal["true", "grid"] = "true"
    """'grid' is the paper's: the picture is resized to the array's rows and columns."""


class Downsampling(Encoder):
    """Area downsampling at the electrodes' true places in the visual field, with a fitted gain.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", where it is a baseline.
    """

    Options = DownOptions
    paper: ClassVar = {"placement": "grid"}
    learns_from_pairs = False
    options: DownOptions

    def build(self) -> None:
        self.areas = nn.Buffer(torch.zeros(self.electrodes, self.pixels))
        self.gain = nn.Parameter(torch.ones(()))

    def propose(self, targets: Tensor) -> Tensor:
        return self.gain * targets.flatten(1) @ self.areas.T

    @torch.no_grad()
    def prepare(self, data: "TrainingData") -> None:
        """Search for the gain through the simulator: limits make the error far from quadratic."""
        self.areas.copy_(torch.from_numpy(self._areas()))
        targets = data.tensor(data.targets[: PIXELS_TO_FIT_ON // self.pixels].at(self.resolution))

        def error(gain: float) -> float:
            self.gain.fill_(gain)
            return functional.mse_loss(data.simulator(self(targets)), targets).item()

        low, high = self.patient.limits.amplitude
        top = max(high, -low)
        best = min(np.geomspace(min(1e-3, top), max(10, 10 * top), 20), key=error)
        for span in NARROWING:
            best = min(best * np.geomspace(1 / span, span, 9), key=error)
        self.gain.fill_(best)

    def _areas(self) -> np.ndarray:
        implant, size = self.patient.implant, self.resolution
        if self.options.placement == "true":
            return electrode_areas(self.patient.layout, size)
        if not (implant.rows and implant.cols):
            raise UsageError("The paper's downsampling needs a grid implant. Use --preset quick.")
        return np.kron(
            Frame(implant.rows).coverage(size, size), Frame(implant.cols).coverage(size, size)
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
    np.add.at(areas, (owner, row * resolution + column), distance <= FARTHEST * spacing)
    return areas / np.maximum(areas.sum(axis=1, keepdims=True), 1)
