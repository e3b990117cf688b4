"""What every phosphene model offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from retina_cli.core.settings import Settings
from retina_cli.core.storage.cache import Arrays, cached, code_version
from retina_cli.prosthesis.phosphenes.layout import Layout

if TYPE_CHECKING:
    from torch import Tensor, nn


PullBack = Callable[[np.ndarray], np.ndarray]
"""A gradient by the percepts (N, pixels) to the gradient by the stimuli."""


class Quantity(NamedTuple):
    """One of the numbers that a stimulus gives each electrode."""

    name: str
    unit: str


class PhospheneConstants(Settings):
    """A model's keys in the patient file."""

    rho_um: float = Field(400.0, ge=1e-3, le=1e6)
    """The standard deviation of the current's spread around an electrode."""


class PhospheneModel(ABC):
    """Stimuli to percepts, for one patient and one resolution.

    A stimulus is (electrodes,) if the model has one quantity, and else (electrodes, quantities).
    The first is the amplitude, in multiples of each electrode's threshold.

    Arguments:
        layout: The electrodes, and the field to simulate.
        constants: An instance of the model's `Constants`.
        resolution: Pixels along each side of the field.
    """

    Constants: ClassVar[type[PhospheneConstants]]
    quantities: ClassVar[tuple[Quantity, ...]]
    scales_with_stimulus: ClassVar[bool]
    """Whether multiplying a stimulus by any number multiplies its percept by the same."""

    def __init__(self, layout: Layout, constants: PhospheneConstants, resolution: int) -> None:
        self.layout, self.constants, self.resolution = layout, constants, resolution

    @classmethod
    def shape_for(cls, electrodes: int) -> tuple[int, ...]:
        count = len(cls.quantities)
        return (electrodes,) if count == 1 else (electrodes, count)

    @property
    def stimulus_shape(self) -> tuple[int, ...]:
        return self.shape_for(len(self.layout))

    @classmethod
    def phosphenes(
        cls, stimuli: np.ndarray, constants: PhospheneConstants
    ) -> tuple[np.ndarray, np.ndarray]:
        """The peak of each electrode's phosphene, and its variance in rho², as (N, electrodes)."""
        return stimuli, np.ones_like(stimuli)

    @classmethod
    def stretch(
        cls, stimuli: np.ndarray, constants: PhospheneConstants
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each pulse train (..., 3) multiplies rho² and lambda² by."""
        return np.ones(stimuli.shape[:-1]), np.ones(stimuli.shape[:-1])

    @cached_property
    def tables(self) -> Arrays:
        """What `build_tables` gives, from the cache if it is there."""
        code = code_version(("prosthesis/phosphenes",), ("pulse2percept", "scipy"))
        model = [type(self).__name__, self.constants.model_dump(mode="json")]
        key = [*model, self.layout.digest, self.resolution, code]
        return cached("geometries", key, self.build_tables)

    @abstractmethod
    def build_tables(self) -> Arrays:
        """The slow work that does not depend on the stimulus.

        Under "stranded", a model may mark the electrodes that lie where it does not apply.
        """

    @property
    @abstractmethod
    def multiplications(self) -> int:
        """Roughly how many one percept takes, by which the quick presets are shortened."""

    @abstractmethod
    def percepts(self, stimuli: np.ndarray) -> np.ndarray:
        """Contiguous float32 (N, *stimulus_shape) to (N, pixels), on the processor."""

    @abstractmethod
    def differentiable_percepts(self, stimuli: "Tensor") -> "Tensor":
        """The same with gradients, on the device of `stimuli`."""

    def linearised(self, stimuli: np.ndarray) -> tuple[np.ndarray, PullBack]:
        """`percepts`, and their gradient as a function. A model may be faster without torch."""
        import torch

        with torch.enable_grad():
            leaf = torch.from_numpy(stimuli).requires_grad_()
            percepts = self.differentiable_percepts(leaf)

        def pull_back(upstream: np.ndarray) -> np.ndarray:
            seed = torch.from_numpy(upstream)
            return torch.autograd.grad(percepts, leaf, seed, retain_graph=True)[0].numpy()

        return percepts.detach().numpy(), pull_back


class KernelModel(PhospheneModel):
    """A model with two forms: its own `linearised` on the processor, and a module for GPUs."""

    @abstractmethod
    def build_dense(self) -> "nn.Module":
        """The same percepts from large tensor operations."""

    @cached_property
    def dense(self) -> "nn.Module":
        return self.build_dense()

    def differentiable_percepts(self, stimuli: "Tensor") -> "Tensor":
        from retina_cli.prosthesis.phosphenes.gradients import kernel_percepts

        if stimuli.is_cpu:
            return kernel_percepts(self, stimuli)
        return self.dense.to(stimuli.device)(stimuli)
