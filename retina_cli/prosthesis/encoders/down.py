"""The baseline: each electrode gets the mean of the picture around it, times one gain."""

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import UsageError
from retina_cli.core.training.loop import Epochs
from retina_cli.prosthesis.data.framing import Frame
from retina_cli.prosthesis.encoders.base import Encoder, EncoderOptions
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.sampling import pitch_deg

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from retina_cli.prosthesis.encoders.training_data import TrainingData

# The field is sampled this finely to find each electrode's share of a pixel.
SAMPLES_A_SIDE, SAMPLES_A_PITCH = 256, 8
# An electrode averages no further out than this many pitches: just past a square cell's corner.
FARTHEST = 0.75
# One number needs few pictures to fit it, and at a high resolution gets fewer still.
PICTURES_TO_FIT_ON, PIXELS_TO_FIT_ON = 512, 1 << 21
# After a coarse search, the gain is sought within each of these factors of the best so far.
NARROWING = (1.6, 1.1, 1.02)
# So many values are tried in a range of frequency or phase. The slower model gets fewer pictures.
TIMINGS, PULSED_SAVING = 5, 8


class DownOptions(EncoderOptions):
    epochs: Epochs = 0
    placement: Literal["true", "grid"] = "true"
    """'grid' is the paper's: the picture is resized to the array's rows and columns."""


class Downsampling(Encoder):
    """Area downsampling at the electrodes' true places in the visual field, with a fitted gain.

    As the baseline it is fitted to the stated patient. Where frequency or phase duration is a
    range, all electrodes get one fitted value.

    References:
        Wu et al. (2024), "Optimizing Retinal Prosthetic Stimuli with Conditional Invertible
        Neural Networks", where it is a baseline.
    """

    Options = DownOptions
    paper: ClassVar = {"placement": "grid"}
    learns_from_pairs = False
    options: DownOptions

    def build(self) -> None:
        # Each electrode's pixels, and their weights, padded with zeros to one length.
        self.sources: Tensor = nn.Buffer(torch.zeros(self.electrodes, 1, dtype=torch.int64))
        self.shares: Tensor = nn.Buffer(torch.zeros(self.electrodes, 1))
        self.register_load_state_dict_pre_hook(_take_stored_lengths)
        self.gain = nn.Parameter(torch.ones(()))
        if self.limits.pulsed:
            self.timing = nn.Buffer(torch.ones(2))

    def propose(self, targets: Tensor) -> Tensor:
        return self._scaled(self._means(targets))

    def _means(self, targets: Tensor) -> Tensor:
        pixels = targets.flatten(1).index_select(1, self.sources.flatten())
        return (pixels.unflatten(1, self.shares.shape) * self.shares).sum(dim=2)

    def _scaled(self, means: Tensor) -> Tensor:
        if not self.limits.pulsed:
            return self.gain * means
        return torch.cat([self.gain * means[..., None], self.timing.expand(*means.shape, 2)], dim=2)

    @torch.no_grad()
    def prepare(self, data: "TrainingData") -> None:
        """Search for the gain through the simulator: limits make the error far from quadratic."""
        self.sources, self.shares = map(data.tensor, _padded_rows(self._areas()))
        count = min(PICTURES_TO_FIT_ON, PIXELS_TO_FIT_ON // max(self.pixels, self.electrodes))
        count = max(2, count // PULSED_SAVING) if self.limits.pulsed else count
        targets = data.tensor(data.targets[:count].at(self.resolution))
        means = self._means(targets)

        def error(gain: float) -> float:
            self.gain.fill_(gain)
            percepts = data.simulator.seen(self.deliver(self._scaled(means), targets))
            return functional.mse_loss(percepts, targets).item()

        low, high = self.patient.limits.amplitude
        top = max(high, -low) / self.patient.thresholds[self.patient.layout.alive].min()

        def best_gain(narrowing: Sequence[float]) -> float:
            best = min(np.geomspace(min(1e-3, top), max(10, 10 * top), 20), key=error)
            for span in narrowing:
                best = min(best * np.geomspace(1 / span, span, 9), key=error)
            return best

        def error_at(timing: Sequence[float]) -> float:
            self.timing.copy_(torch.tensor(timing))
            return error(best_gain(NARROWING[:1]))

        if self.patient.limits.ranges:
            ranges = self.patient.limits.timing.values()
            choices = [np.unique(np.geomspace(low / high, 1, TIMINGS)) for low, high in ranges]
            self.timing.copy_(torch.tensor(min(product(*choices), key=error_at)))
        self.gain.fill_(best_gain(NARROWING))

    def _areas(self) -> "csr_array":
        from scipy import sparse

        implant, size = self.patient.implant, self.resolution
        if self.options.placement == "true":
            return electrode_areas(self.patient, size)
        if not (implant.rows and implant.cols):
            raise UsageError("The paper's downsampling needs a grid implant. Use --preset quick.")
        sides = (Frame(count).coverage(size, size) for count in (implant.rows, implant.cols))
        return sparse.kron(*map(sparse.csr_array, sides), format="csr")


def _take_stored_lengths(
    encoder: Downsampling, weights: dict[str, Tensor], prefix: str, *_: object
) -> None:
    for name in ("sources", "shares"):
        if (stored := weights.get(prefix + name)) is not None:
            setattr(encoder, name, torch.empty_like(stored, device=encoder.gain.device))


def _padded_rows(matrix: "csr_array") -> tuple[np.ndarray, np.ndarray]:
    """Each row's columns and values, as (rows, the most that any has)."""
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    used = np.arange(max(1, counts.max())) < counts[:, None]
    columns, values = np.zeros(used.shape, np.int64), np.zeros(used.shape, np.float32)
    columns[used], values[used] = matrix.indices, matrix.data
    return columns, values


def electrode_areas(patient: Patient, resolution: int) -> "csr_array":
    """(electrodes, pixels): weights that average over the points nearest to each electrode."""
    from scipy import sparse
    from scipy.spatial import KDTree

    layout = patient.layout
    fine = math.ceil(max(SAMPLES_A_SIDE, SAMPLES_A_PITCH * len(layout) ** 0.5) / resolution)
    # Pixel centres run from end to end of the field, so the outer pixels overhang it.
    along = ((np.arange(resolution * fine) + 0.5) / fine - 0.5) / (resolution - 1)
    xmin, xmax, ymin, ymax = layout.field
    x, y = np.meshgrid(xmin + along * (xmax - xmin), ymax - along * (ymax - ymin))
    distance, owner = KDTree(layout.degrees).query(np.stack([x, y], axis=-1))
    row, column = np.indices(x.shape) // fine
    near = distance <= FARTHEST * pitch_deg(patient)
    shares = 1 / np.bincount(owner[near], minlength=len(layout))[owner[near]]
    entries = (owner[near], (row * resolution + column)[near])
    return sparse.csr_array((shares, entries), shape=(len(layout), resolution**2))
