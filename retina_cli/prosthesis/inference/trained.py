"""A trained encoder, for numpy arrays."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError, system_failures
from retina_cli.core.reading.arrays import as_array, spans
from retina_cli.core.reading.samples import array_levels, to_unit_range
from retina_cli.core.resources import require_memory
from retina_cli.core.settings import NotNegative, Seed, Settings
from retina_cli.core.training.devices import choose_device
from retina_cli.prosthesis.data.filters import Filter
from retina_cli.prosthesis.data.framing import Frame, check_stack, read_targets
from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator
from retina_cli.prosthesis.runs import EncoderRun

if TYPE_CHECKING:
    from retina_cli.prosthesis.encoders.conditional_flow import ConditionalFlow

PIXELS_PER_BATCH = 1 << 19
# A frame that differs from the last by this share of its own square starts afresh.
CUT = 0.3
NAME = "The array of targets"


class Encoding(Settings):
    """The options of `TrainedEncoder.encode`."""

    refine: int = Field(0, ge=0, le=10**9)
    exact: bool = False
    video: bool = False
    samples: int = Field(0, ge=0, le=10_000)
    search: int = Field(0, ge=0, le=10**9)
    temperature: NotNegative = 1.0
    seed: Seed = 0


PLAIN = Encoding()


class TrainedEncoder:
    """The encoder of a run, which turns pictures into stimuli for that run's patient.

    `electrodes` names a stimulus's columns, and `network` is the torch module.

    Arguments:
        run: The folder that `train` made.
        device: "cpu", "cuda" or "auto".

    Example:
        >>> from retina_cli import train
        >>> encoder = TrainedEncoder(train("down", resolution=9))
        >>> encoder.encode(np.ones((3, 120, 160))).shape
        (3, 81)
    """

    @system_failures()
    def __init__(self, run: Path | str | EncoderRun, device: str = "cpu") -> None:
        self.run, self.device = EncoderRun.load(run), choose_device(device)
        self.patient, self.resolution = self.run.patient, self.run.resolution
        self.network = self.run.network().to(self.device)
        self.electrodes = self.run.facts.electrodes
        self.batch_size = max(2, PIXELS_PER_BATCH // self.resolution**2 // 64) * 64

    @cached_property
    def simulator(self) -> TorchSimulator:
        return TorchSimulator(self.patient, self.resolution)

    @property
    def flow(self) -> "ConditionalFlow | None":
        """The network, if it is a cINN."""
        from retina_cli.prosthesis.encoders.conditional_flow import ConditionalFlow

        return self.network if isinstance(self.network, ConditionalFlow) else None

    def frame(self, fit: str = "contain", filter: str | Sequence[str] = ()) -> Frame:
        chosen = Filter.for_patient(filter, self.patient, self.resolution)
        return Frame(self.resolution, self.patient.layout.aspect, fit, chosen)

    @system_failures()
    def encode(
        self,
        targets: ArrayLike | Path,
        *,
        filter: str | Sequence[str] = (),
        refine: int = 0,
        exact: bool = False,
        video: bool = False,
        samples: int = 0,
        search: int = 0,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> np.ndarray:
        """Targets (N, H, W) of any size to stimuli (N, electrodes), or one (H, W) to one.

        Arguments:
            targets: Grey pictures, as floats in [0, 1], 8 or 16 bits, or 0/1. Or a file or folder.
            filter: "edges", "contrast" or "invert", or several to apply in turn.
            refine: Improve each stimulus for this many rounds through the simulator.
            exact: Refine or solve for the stated patient, with no faults or doubt.
            video: The targets are frames in order, so each search starts from the last stimulus.
            samples: A cINN draws this many stimuli for each target: (N, samples, electrodes).
            search: A cINN searches its latent for this many steps, for a higher likelihood.
            temperature: The standard deviation of the samples' latents.
            seed: For those samples.
        """
        asked: dict[str, object] = {
            "refine": refine,
            "exact": exact,
            "samples": samples,
            "search": search,
        }
        asked |= {"video": video, "temperature": temperature, "seed": seed}
        feed = Feed(self, Encoding.parse(asked, error=UsageError))
        frame = self.frame(filter=filter)
        if isinstance(targets, str | Path):
            blocks = read_targets([Path(targets)], frame)
            return np.concatenate([feed(block.placed, block.follows(video)) for block in blocks])
        targets = as_array(targets, NAME)
        check_stack(targets.shape, NAME)
        stack = targets if targets.ndim == 3 else targets[None]
        shape = (len(stack), *[samples] * bool(samples), *self.patient.stimulus_shape)
        if samples:
            require_memory(4 * math.prod(shape), "Lower --samples.")
        stimuli, levels = np.empty(shape, np.float32), array_levels(stack.dtype, [stack])
        for rows in spans(len(stack), self.batch_size):
            placed = frame.place_array(to_unit_range(stack[rows], levels, NAME))
            stimuli[rows] = feed(placed, np.full(len(placed), video))
        return stimuli if targets.ndim == 3 else stimuli[0]

    @torch.no_grad()
    def encode_tensor(
        self, targets: Tensor, how: Encoding = PLAIN, latent: Tensor | None = None
    ) -> Tensor:
        """Placed targets (N, resolution, resolution) on the device, to stimuli there."""
        if latent is not None and (flow := self.flow):
            latent = flow.search(targets, latent, how.search) if how.search else latent
            stimuli = flow.deliver(flow.decode(latent, targets)[0], targets)
        else:
            stimuli = self.network(targets, how.exact)
        if not stimuli.isfinite().all():
            raise RetinaError(f"{self.run.path} gives stimuli that are not finite. Train it again.")
        if how.refine:
            return self.network.searcher(how.exact).refine(targets, stimuli, how.refine)
        return stimuli

    def stimulus(
        self,
        targets: ArrayLike | Path,
        frame_rate: float = 30.0,
        refine: int = 0,
        *,
        exact: bool = False,
        filter: str | Sequence[str] = (),
    ) -> Any:
        """A pulse2percept `Stimulus`. Several targets count as the frames of a video.

        With `thresholds_ua` it holds a second of pulse trains in microamps, and several targets
        give a list of such settings. Without, it is static or has one time point a frame.

        Arguments:
            targets, refine, exact, filter: As for `encode`.
            frame_rate: Targets a second, for those time points.
        """
        from pulse2percept.stimuli import Stimulus

        from retina_cli.prosthesis.inference.pulse_trains import pulse_trains

        if not 0 < frame_rate < np.inf:
            raise UsageError(f"frame_rate {frame_rate} must be a positive number of Hz.")
        stimuli = self.encode(targets, filter=filter, refine=refine, exact=exact, video=True)
        single = stimuli.shape == self.patient.stimulus_shape
        if self.patient.limits.in_microamps:
            if single:
                return pulse_trains(stimuli, self.patient)
            return [pulse_trains(each, self.patient) for each in stimuli]
        if single:
            return Stimulus(stimuli[:, None], electrodes=self.electrodes)
        milliseconds = np.arange(len(stimuli)) * 1000 / frame_rate
        return Stimulus(stimuli.T, electrodes=self.electrodes, time=milliseconds)


class Feed:
    """Encodes blocks of placed targets in turn. They share one stream of random numbers, and a
    frame of video may depend on the one before it."""

    def __init__(self, encoder: TrainedEncoder, how: Encoding) -> None:
        if (how.samples or how.search) and not encoder.flow:
            raise UsageError(
                f"--samples and --search need a cINN, and this is {encoder.run.model}."
            )
        if how.temperature != 1 and not how.samples:
            raise UsageError("--temperature has no effect without --samples.")
        self.encoder, self.how = encoder, how
        self.random = torch.Generator().manual_seed(how.seed)
        self.last = np.zeros((1, *encoder.patient.stimulus_shape), np.float32)
        self.last_frame = np.zeros((1, encoder.resolution, encoder.resolution), np.float32)

    def __call__(self, targets: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """Float32 (N, resolution, resolution) to stimuli, with an axis for any samples.

        `follows` (N,) marks each target that is the next frame after the one before it.
        """
        encoder, how = self.encoder, self.how
        if how.samples or not (how.refine or encoder.network.searches):
            return self._apart(targets)
        stimuli = np.empty((len(targets), *encoder.patient.stimulus_shape), np.float32)
        before = np.concatenate([self.last_frame, targets[:-1]])
        change, light = (np.square(each).sum(axis=(1, 2)) for each in (targets - before, targets))
        follows = follows & (change < CUT * light)
        if not follows.all():
            stimuli[~follows] = self._apart(targets[~follows])
        searcher = encoder.network.searcher(how.exact)
        for row in np.flatnonzero(follows):
            last = torch.from_numpy(stimuli[row - 1 : row] if row else self.last)
            frame = torch.from_numpy(targets[row : row + 1])
            stimuli[row] = searcher.follow(frame, last, how.refine)[0].numpy()
        self.last, self.last_frame = stimuli[-1:].copy(), targets[-1:].copy()
        return stimuli

    def _apart(self, targets: np.ndarray) -> np.ndarray:
        encoder, how, draws = self.encoder, self.how, max(self.how.samples, 1)
        found = []
        for rows in spans(len(targets), max(1, encoder.batch_size // draws)):
            batch = (
                torch.from_numpy(targets[rows]).to(encoder.device).repeat_interleave(draws, dim=0)
            )
            latent = None
            if how.samples or how.search:
                noise = torch.randn(len(batch), len(encoder.electrodes), generator=self.random)
                latent = noise.to(encoder.device) * (how.temperature if how.samples else 0)
            found.append(encoder.encode_tensor(batch, how, latent).unflatten(0, (-1, draws)))
        stimuli = torch.cat(found).cpu().numpy()
        return stimuli if how.samples else stimuli[:, 0]
