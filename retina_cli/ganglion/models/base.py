"""What every ganglion-cell model has in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retina_cli.core.errors import RetinaError
from retina_cli.core.training.loop import Schedule

if TYPE_CHECKING:
    from retina_cli.ganglion.data.sta import Fields, Statistics

DEFAULT_HISTORY = 40
# Appendix B of the paper.
PAPER = {
    "epochs": 50,
    "steps": None,
    "patience": 7,
    "batch_size": 4096,
    "decay": "plateau",
    "loss": "mse",
    "standardise": False,
    "lr": 1e-3,
    "head_lr": 2e-3,
    "weight_decay": 0.0,
}


class CellOptions(Schedule):
    history: int = Field(DEFAULT_HISTORY, ge=1, le=1000)
    loss: Literal["mse", "mae", "poisson"] = "poisson"
    head_lr: float | None = Field(None, gt=0)
    """The learning rate outside the core. By default it is `lr`."""
    standardise: bool = True
    """Give pixels zero mean and unit variance, rather than the range [0, 1]."""
    run: int = Field(16, ge=1, le=4096)
    """Neighbouring windows in each clip of a batch."""
    train_minutes: float | None = Field(None, gt=0)
    """Train on only this much of the recording."""


@dataclass
class Shape:
    """What a model's size follows from, besides its options."""

    height: int
    width: int
    cells: int
    frame_rate: float
    seed: int = 0
    centres: list[list[int]] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    typical_size: float = 0.0


class CellModel(nn.Module):
    """Clips (N, T, H, W) of raw pixels to rates (N, T - history + 1, cells) in recorded units.

    Output j of a clip is the response that follows its frames [j, j + history).
    """

    Options: ClassVar[type[CellOptions]]
    """Its defaults are the quick preset."""
    paper: ClassVar[dict[str, Any]] = {}
    """What the paper preset changes."""
    smallest_frame: ClassVar[int] = 1
    needs_fields: ClassVar[bool] = False
    """Whether the model is laid out around the cells' receptive fields."""
    usual_work: ClassVar[float]
    stretch: ClassVar[int] = 32
    """Neighbouring windows in each clip, when predicting."""
    core: nn.Module | None
    """What all cells share, and what `train --from` keeps."""

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__()
        self.check_frames(shape)
        self.shape, self.options, self.history = shape, options, options.history
        self.fast = True
        """False gives the same network in plain PyTorch operations."""
        self.pixel_range = nn.Buffer(torch.tensor([0.0, 255.0]))
        self.pixel_shift, self.pixel_scale = (
            nn.Buffer(torch.zeros(())),
            nn.Buffer(torch.full((), 255.0)),
        )
        self.rate_shift, self.rate_scale = (
            nn.Buffer(torch.zeros(shape.cells)),
            nn.Buffer(torch.ones(shape.cells)),
        )
        self.spikes = nn.Buffer(torch.ones(()))
        """How many there are to train on, which sets the weight of a prior."""

    @classmethod
    def check_frames(cls, shape: Shape) -> None:
        if min(shape.height, shape.width) < cls.smallest_frame:
            raise RetinaError(
                "This model needs frames of at least "
                f"{cls.smallest_frame}x{cls.smallest_frame}, and "
                f"these are {shape.height}x{shape.width}. Use --model subunit or ln."
            )

    def scaled(self, clips: Tensor) -> Tensor:
        """The network's output: rates less `rate_shift`, over `rate_scale`."""
        raise NotImplementedError

    def penalty(self) -> Tensor | float:
        return 0.0

    @classmethod
    def quick_windows(cls, shape: Shape) -> float:
        """How many windows the quick preset may train on: a few minutes' worth."""
        return cls.usual_work / (max(shape.height * shape.width, 2500) + 50 * shape.cells)

    @staticmethod
    def lags(shape: Shape, options: Any) -> int:
        """How far back `start_from` wants the receptive fields to reach."""
        return options.history

    def start_from(self, fields: "Fields", clips: Tensor) -> None:
        """Set weights from rough receptive fields and a batch of training clips."""

    def forward(self, clips: Tensor) -> Tensor:
        return self.in_units(self.scaled(clips))

    def in_units(self, scaled: Tensor) -> Tensor:
        return (scaled * self.rate_scale + self.rate_shift).relu()

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.pixel_shift).div_(self.pixel_scale)

    def takes_fast_path(self, clips: Tensor) -> bool:
        """The kernels run on the processor, and give no gradient for the movie."""
        return self.fast and clips.is_cpu and not clips.requires_grad

    def fit_scalers(self, statistics: "Statistics") -> None:
        self.pixel_range.copy_(torch.tensor([statistics.black, statistics.white]))
        self.spikes.fill_(max(1.0, statistics.spikes))
        standardise = self.options.standardise
        self.pixel_shift.fill_(statistics.pixel_mean if standardise else statistics.black)
        self.pixel_scale.fill_(
            statistics.pixel_spread if standardise else statistics.white - statistics.black
        )
        scale = statistics.mean
        if self.options.loss != "poisson":
            self.rate_shift.copy_(torch.from_numpy(statistics.lowest))
            scale = statistics.highest - statistics.lowest
        # A cell that was silent in training is predicted to stay so.
        self.rate_scale.copy_(torch.from_numpy(scale))

    def loss(self, scaled: Tensor, responses: Tensor) -> Tensor:
        targets = (responses - self.rate_shift) / self.rate_scale.where(self.rate_scale > 0, 1)
        if self.options.loss != "poisson":
            return getattr(functional, {"mse": "mse_loss", "mae": "l1_loss"}[self.options.loss])(
                scaled, targets
            )
        # Weighting cells by their rates makes this the likelihood, per spike of the average cell.
        weights = self.rate_scale / self.rate_scale.mean().clamp(min=1e-12)
        return (weights * (scaled - targets * (scaled + 1e-6).log())).mean()

    def parameter_groups(self) -> list[dict[str, Any]]:
        shared = set(self.core.parameters()) if self.core else set()
        head = [weight for weight in self.parameters() if weight not in shared]
        core = [weight for weight in self.parameters() if weight in shared]
        return [{"params": core}, {"params": head, "lr": self.options.head_lr or self.options.lr}]

    def streamer(self) -> Callable[[Tensor], Tensor]:
        """A function from the next frame (H, W) to the rates (cells,) that follow it."""
        recent = Ring(self.history, (self.shape.height, self.shape.width), self.pixel_shift.device)
        return lambda frame: self(recent.push(frame)[None])[0, 0]


class Ring:
    """The last `length` rows pushed, oldest first. Each is written twice, so none ever moves."""

    def __init__(self, length: int, row: tuple[int, ...], device: torch.device) -> None:
        self._rows = torch.zeros(2, length, *row, device=device)
        self._slots = self._rows.unbind(1)
        self._views = [
            self._rows.flatten(0, 1)[slot + 1 : slot + 1 + length] for slot in range(length)
        ]
        self._slot = -1

    def push(self, row: Tensor) -> Tensor:
        self._slot = (self._slot + 1) % len(self._slots)
        self._slots[self._slot].copy_(row)
        return self._views[self._slot]


def windows_of(frames: Tensor, length: int) -> Tensor:
    """Clips (N, T, H, W) to all their windows, (N * (T - length + 1), length, H, W)."""
    if frames.shape[1] == length:
        return frames
    return frames.unfold(1, length, 1).permute(0, 1, 4, 2, 3).flatten(0, 1)
