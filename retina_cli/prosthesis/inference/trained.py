"""A trained encoder, for numpy arrays."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import spans
from retina_cli.core.storage.runs import Run
from retina_cli.core.training.devices import choose_device
from retina_cli.prosthesis.data.framing import Frame, as_stack, to_unit_range
from retina_cli.prosthesis.encoders import MODELS, encoder_class
from retina_cli.prosthesis.patient.description import Patient

if TYPE_CHECKING:
    from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

PIXELS_PER_BATCH = 1 << 19


class TrainedEncoder:
    """The encoder of a run. `network` is its torch module."""

    def __init__(self, run: Path | str | Run, device: str = "cpu") -> None:
        self.run = Run.load(run)
        if self.run.model not in MODELS:
            raise RetinaError(f"{self.run.path} is a {self.run.model} run, which is no encoder.")
        settings, kind = self.run.settings, encoder_class(self.run.model)
        self.patient, self.resolution = Patient(**settings["patient"]), settings["resolution"]
        self.device = choose_device(device)
        with torch.random.fork_rng(devices=[]):
            self.network = kind(self.patient, self.resolution, kind.Options(**settings["options"]))
        self.run.restore(self.network)
        self.network.to(self.device).requires_grad_(False)
        self.electrodes: list[str] = self.network.layout.names.tolist()
        self.batch_size = max(2, PIXELS_PER_BATCH // self.resolution**2 // 64) * 64

    @cached_property
    def simulator(self) -> "TorchSimulator":
        from retina_cli.prosthesis.patient.torch_simulator import TorchSimulator

        return TorchSimulator(self.patient, self.resolution)

    def frame(self, fit: str = "contain") -> Frame:
        return Frame(self.resolution, self.network.layout.aspect, fit)

    def encode(
        self,
        targets: Any,
        *,
        refine: int = 0,
        samples: int = 0,
        search: int = 0,
        temperature: float = 1.0,
        seed: int | torch.Generator = 0,
    ) -> np.ndarray:
        """Targets (N, H, W) of any size to stimuli (N, electrodes); or one (H, W) to one.

        A cINN can draw `samples` stimuli for each target, (N, samples, electrodes), and can
        `search` its latent for that many steps for a higher likelihood.
        """
        targets = np.asarray(targets)
        as_stack(targets.shape, "The array of targets")
        if (samples or search) and not hasattr(self.network, "decode"):
            raise UsageError(f"--samples and --search need a cINN, and this is {self.run.model}.")
        random = torch.Generator().manual_seed(seed) if isinstance(seed, int) else seed
        stack, draws = targets.reshape(-1, *targets.shape[-2:]), max(samples, 1)
        stimuli = np.empty((len(stack), draws, len(self.electrodes)), np.float32)
        for rows in spans(len(stack), max(1, self.batch_size // draws)):
            placed = self.frame().place_array(to_unit_range(stack[rows], "The array of targets"))
            batch = torch.from_numpy(placed).to(self.device).repeat_interleave(draws, dim=0)
            latent = None
            if samples or search:
                noise = torch.randn(len(batch), len(self.electrodes), generator=random)
                latent = noise.to(self.device) * (temperature if samples else 0)
            found = self.encode_tensor(batch, refine, latent, search)
            stimuli[rows] = found.unflatten(0, (-1, draws)).cpu().numpy()
        return stimuli.reshape(
            *targets.shape[:-2], *[samples] * bool(samples), len(self.electrodes)
        )

    @torch.no_grad()
    def encode_tensor(
        self, targets: Tensor, refine: int = 0, latent: Tensor | None = None, search: int = 0
    ) -> Tensor:
        network: Any = self.network
        if latent is None:
            stimuli = network(targets)
        else:
            latent = network.search(targets, latent, search) if search else latent
            stimuli = network.deliver(network.decode(latent, targets)[0], targets)
        if not stimuli.isfinite().all():
            raise RetinaError(f"{self.run.path} gives stimuli that are not finite. Train it again.")
        if refine:
            from retina_cli.prosthesis.inference.refine import refine as refined

            stimuli = refined(stimuli, targets, self.simulator, network.limits, refine)
        return stimuli

    def stimulus(self, targets: Any, frame_rate: float = 30.0, refine: int = 0) -> Any:
        """A pulse2percept `Stimulus`: static for one target, else one time point a frame."""
        from pulse2percept.stimuli import Stimulus

        stimuli = self.encode(targets, refine=refine)
        if stimuli.ndim == 1:
            return Stimulus(stimuli[:, None], electrodes=self.electrodes)
        milliseconds = np.arange(len(stimuli)) * 1000 / frame_rate
        return Stimulus(stimuli.T, electrodes=self.electrodes, time=milliseconds)
