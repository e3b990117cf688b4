"""What a patient sees, for numpy arrays."""

from functools import cache
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from retina_cli.core.errors import RetinaError, UsageError, listing, system_failures
from retina_cli.core.reading.arrays import as_array, spans
from retina_cli.core.reporting.progress import log
from retina_cli.core.training.devices import choose_device
from retina_cli.prosthesis.patient.description import Patient, PatientSource
from retina_cli.prosthesis.phosphenes.base import PhospheneModel
from retina_cli.prosthesis.phosphenes.layout import Layout

DEFAULT_RESOLUTION, MAX_RESOLUTION = 28, 512
BYTES_PER_BATCH = 1 << 25
# The kernels take this many stimuli at a time, so a batch is a multiple of it.
GROUP = 64
# A GPU is slow to start. A fast core does this many of a model's multiplications in ten seconds.
WORTH_A_GPU = 1e12

# A command may simulate one patient at several resolutions, or in many pieces.
_log_once = cache(log)


class Simulator:
    """Stimuli (N, electrodes) to percepts (N, H, W), under the patient's phosphene model.

    Row 0 of a percept is the top of the visual field. One stimulus gives one percept. With
    `thresholds_ua`, amplitudes are in microamps. Under the biphasic model a stimulus is
    (electrodes, 3): microamps, hertz, and the phase duration in milliseconds.

    Arguments:
        patient: A `Patient`, a patient file, or "paper".
        resolution: Pixels along each side of the field, from 2 to 512.
        device: "cpu", "cuda" or "auto".

    Example:
        >>> simulator = Simulator("paper", resolution=9)
        >>> simulator.electrodes[:3]
        ['A1', 'A2', 'A3']
        >>> simulator(np.ones((5, 81))).shape
        (5, 9, 9)
    """

    patient: Patient
    resolution: int
    device: str
    layout: Layout
    model: PhospheneModel
    divisors: np.ndarray

    @system_failures()
    def __init__(
        self,
        patient: PatientSource = "paper",
        resolution: int = DEFAULT_RESOLUTION,
        device: str = "cpu",
    ) -> None:
        if not (isinstance(resolution, Integral) and 2 <= resolution <= MAX_RESOLUTION):
            raise UsageError(
                f"Resolution {resolution!r} is outside the limits of 2 to {MAX_RESOLUTION}."
            )
        self.patient, self.resolution = Patient.load(patient), int(resolution)
        self.device, self.layout = choose_device(device), self.patient.layout
        self.model = self.patient.model_class(self.layout, self.patient.constants, self.resolution)
        self.divisors = np.ones(self.model.stimulus_shape, np.float32)
        """What takes a stimulus to the model's units, which count amplitudes in thresholds."""
        self.divisors.reshape(len(self.layout), -1)[:, 0] = self.patient.thresholds
        self._coverage_checked: bool = False

    def choose_device(self, device: str, count: int) -> None:
        """Set `device` for a job of `count` percepts. "auto" keeps a short job on the processor."""
        from retina_cli.core.simd import thread_count

        if device == "auto":
            work = count * self.model.multiplications
            device = "cpu" if work < WORTH_A_GPU * thread_count(count) else "auto"
        self.device = choose_device(device)

    def check_coverage(self) -> None:
        """Name the electrodes that lie beyond the model's axons, or refuse if all do."""
        if self._coverage_checked:
            return
        alive = self.layout.alive
        names = self.layout.names[alive & self.model.tables.get("stranded", False)].tolist()
        advice = 'Check x_um, y_um and eye, or set model = "scoreboard".'
        if len(names) == alive.sum():
            raise RetinaError(f"The implant lies where the Axon Map has no axons. {advice}")
        if names:
            _log_once(
                f"The Axon Map has no axons under {listing(names)}, so their "
                f"phosphenes are too dim or missing. {advice} Or list them under dead."
            )
        self._coverage_checked = True

    @property
    def electrodes(self) -> list[str]:
        """Their names, in the order of a stimulus's columns."""
        return self.layout.names.tolist()

    @property
    def batch_size(self) -> int:
        """How many percepts to hold at once."""
        return max(2, BYTES_PER_BATCH // (4 * self.resolution**2 * GROUP)) * GROUP

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """(N,) for the shape of N stimuli, and () for that of one. Any other is refused."""
        one = self.model.stimulus_shape
        if shape[-len(one) :] != one or len(shape) > len(one) + 1:
            holds = listing(quantity.name for quantity in self.model.quantities)
            raise RetinaError(
                f"Stimuli have shape {tuple(shape)}, and this patient needs (N, {listing(one)}): "
                f"the {holds} of each electrode."
            )
        return tuple(shape[: -len(one)])

    @system_failures()
    def __call__(self, stimuli: ArrayLike) -> np.ndarray:
        with np.errstate(over="ignore"):
            stimuli = as_array(stimuli, "The array of stimuli").astype(np.float32, copy=False)
        batch = self.batch_shape(stimuli.shape)
        if not np.isfinite(stimuli).all():
            raise RetinaError("Stimuli hold NaN or infinity. Remove or fill those values.")
        if self.patient.pulsed and (stimuli < 0).any():
            raise RetinaError(f"The {self.patient.model} model takes no negative value.")
        self.check_coverage()
        rows = stimuli if batch else stimuli[None]
        if self.patient.limits.in_microamps:
            rows = rows / self.divisors
        rows = np.require(rows, requirements=["C", "W"])
        percepts = self.model.percepts(rows) if self.device == "cpu" else self._on_gpu(rows)
        return percepts.reshape(*batch, self.resolution, self.resolution)

    def _on_gpu(self, stimuli: np.ndarray) -> np.ndarray:
        import torch

        out = np.empty((len(stimuli), self.resolution**2), np.float32)
        for rows in spans(len(stimuli), self.batch_size):
            batch = torch.from_numpy(stimuli[rows]).to(self.device)
            out[rows] = self.model.differentiable_percepts(batch).cpu().numpy()
        return out
