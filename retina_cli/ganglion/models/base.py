"""What every ganglion-cell model is: a core, a readout for each session, and a likelihood."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, cast

from pydantic import Field
from torch import Tensor, nn

from retina_cli.core.errors import RetinaError
from retina_cli.core.settings import Positive, Scalar, Settings
from retina_cli.core.training.loop import Schedule
from retina_cli.ganglion.data.windows import Window
from retina_cli.ganglion.kernels.ring import Ring
from retina_cli.ganglion.models.likelihoods import Loss
from retina_cli.ganglion.models.readout import DEFAULT_HISTORY, MAX_HISTORY, Readout, Session

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# Appendix B of the paper.
PAPER: dict[str, Scalar] = {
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
# In estimating a window's work, a cell counts as this many pixels, and a frame as at least 50x50.
PIXELS_A_CELL, FEWEST_PIXELS = 50, 2500

Outputs = Callable[[], Tensor]
"""Runs the model, as it then is, over some frames."""

History = Annotated[int, Field(ge=1, le=MAX_HISTORY)]
FirstLag = Annotated[int, Field(ge=0, le=1)]
RunLength = Annotated[int, Field(ge=1, le=4096)]


class CellArchitecture(Settings):
    """The numbers, besides the options, that give the weights their meaning. A run stores them,
    so that changing a default or a rule in the code leaves it as it was."""

    of_readouts: ClassVar[tuple[str, ...]] = ("sessions",)
    """The fields that the core does not depend on."""

    sessions: list[Session] = Field(min_length=1)

    def on_core_of(self, parent: "CellArchitecture") -> Self:
        """These readouts, for the core of `parent`."""
        core = {name: value for name, value in parent if name not in self.of_readouts}
        return self.model_copy(update=core)

    def shared_frame_shape(self) -> tuple[int, int]:
        """For a core that has weights for each place in the frame."""
        if len(shapes := {(session.height, session.width) for session in self.sessions}) > 1:
            sizes = " and ".join(f"{height}x{width}" for height, width in sorted(shapes))
            raise RetinaError(
                f"This model has weights for each place in the frame, and these sessions have "
                f"frames of {sizes}. Use --model subunit or ln."
            )
        return shapes.pop()


class CellOptions(Schedule):
    """What a user may set. The defaults are the quick preset."""

    history: History | None = None
    """Frames in a window, or bins where those are finer. By default it follows from the data."""
    loss: Loss | None = None
    """By default `gaussian` for a session of traces, and `poisson` for any other."""
    head_lr: Positive | None = None
    """The learning rate outside the core. By default it is `lr`."""
    standardise: bool = True
    """Give pixels zero mean and unit variance, rather than the range [0, 1]."""
    run: RunLength = 16
    """Neighbouring windows in each clip of a batch."""
    train_minutes: Positive | None = None
    """Train on only this much of the recording."""
    first_lag: FirstLag = 0
    """The response at t is predicted from frames up to t with 0, and up to t - 1 with 1."""

    def given(self, names: Collection[str], responses: int) -> Self:
        """These options, given which of them the user set and how many responses there are."""
        return self

    def linear_options(self) -> dict[str, Any] | None:
        """For the linear-nonlinear fit that the model starts from, if it has one."""
        return None

    def history_for(self, fit: "LinearFit", frame_rate: float) -> int:
        """The history that these cells need, if the user set none."""
        return fit.lags + fit.decay_bins

    def architecture(self, sessions: list[Session], seed: int) -> CellArchitecture:
        """That of a new run."""
        raise NotImplementedError


class PaperOptions(CellOptions):
    """The paper's models predict the response at t from frames [t - history, t)."""

    history: History = DEFAULT_HISTORY
    first_lag: FirstLag = 1
    loss: Loss = "poisson"


class LocalOptions(CellOptions):
    def linear_options(self) -> dict[str, Any]:
        return {"history": self.history, "first_lag": self.first_lag}


class CellModel[SessionReadout: Readout](nn.Module, ABC):
    """Clips (N, T, H, W) of raw pixels to rates (N, T - history + 1, cells) in recorded units.

    Output j of a clip is the response that its frames [j, j + history) predict, which is row
    j + `window.warm_up`. Colour clips have their channels last. Methods take the number of the
    session whose frames and cells are meant.

    Arguments:
        options: An instance of the model's `Options`.
        architecture: An instance of its `Architecture`, which lists the sessions.
    """

    Options: ClassVar[type[CellOptions]]
    Architecture: ClassVar[type[CellArchitecture]]
    paper: ClassVar[Mapping[str, Scalar] | None] = None
    """The options that the paper preset changes, or None for a model that is not in the paper."""
    inherited: ClassVar[tuple[str, ...]] = ("history", "first_lag", "standardise")
    """Options that fix the core's shape, so `--from` copies them."""
    smallest_frame: ClassVar[int] = 1
    is_local: ClassVar[bool] = False
    """Whether each cell reads only near its receptive field, which must then be found first."""
    takes_colour: ClassVar[bool] = False
    takes_any_rate: ClassVar[bool] = False
    """Whether its core can serve sessions at several frame rates."""
    starts_fitted: bool = False
    """Whether its first weights are a fit of their own, which training has to beat."""
    quick_work: ClassVar[float]
    """Windows times pixels that the quick preset may train on: a few minutes' worth."""
    windows_per_clip: ClassVar[int] = 32
    """When predicting."""

    def __init__(self, options: CellOptions, architecture: CellArchitecture) -> None:
        super().__init__()
        self.options, self.architecture = options, architecture
        self.fast = True
        """False gives the same network in plain PyTorch operations."""
        for session in architecture.sessions:
            self.check_frames(session)
        self.core = self.build_core()
        self.readouts = nn.ModuleList(map(self.build_readout, architecture.sessions))

    @abstractmethod
    def build_core(self) -> nn.Module | None:
        """What all cells and sessions share, and what `train --from` keeps."""

    @abstractmethod
    def build_readout(self, session: Session) -> SessionReadout:
        """The weights of one session's cells."""

    @abstractmethod
    def output(self, clips: Tensor, session: int = 0) -> Tensor:
        """The responses on the likelihood's scale, which `Readout.in_units` undoes."""

    def penalty(self, session: int = 0) -> Tensor | float:
        """On the scale of the session's loss, with an equal share of the core's."""
        return 0.0

    def start_core(self, fits: Sequence["LinearFit"], clips: Sequence[Tensor]) -> None:
        """Set the core from every session's linear fit and some training clips."""

    def start_from(self, fit: "LinearFit", clips: Tensor, session: int = 0) -> None:
        """Then set one session's readout."""

    def tuned_output(self, output: Outputs, recorded: Tensor, on_training: Outputs) -> Tensor:
        """One session's `output` on validation data, after setting any weights that they decide.

        `on_training` gives the output on a sample of the training data.
        """
        return output()

    def readout(self, session: int = 0) -> SessionReadout:
        return cast(SessionReadout, self.readouts[session])

    def only(self, session: int) -> Self:
        """The model of one session, which shares its weights with this one."""
        alone = copy.copy(self)
        alone._modules = self._modules | {"readouts": nn.ModuleList([self.readout(session)])}
        return alone

    @property
    def window(self) -> Window:
        """That of a model of one session."""
        assert len(self.readouts) == 1
        return self.readout().session.window

    def forward(self, clips: Tensor, session: int = 0) -> Tensor:
        return self.readout(session).in_units(self.output(clips, session))

    def loss(self, output: Tensor, responses: Tensor, session: int = 0) -> Tensor:
        """The negative log-likelihood for each spike, over the responses that are known."""
        readout = self.readout(session)
        output, targets = map(readout.innovations, (output, readout.as_output(responses)))
        known = ~targets.isnan()
        # Under every likelihood, an output of zero for a target of zero costs nothing.
        output, targets = output.where(known, 0), targets.where(known, 0)
        share = known.float().mean().clamp(min=1e-6)
        return (readout.cell_weights * readout.likelihood.losses(output, targets)).mean() / share

    def takes_fast_path(self, clips: Tensor) -> bool:
        """The kernels run on the processor, and give no gradient for the movie."""
        return self.fast and clips.is_cpu and not clips.requires_grad

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser: the core learns at `lr`, and the readouts at `head_lr`."""
        core: Sequence[Tensor] = list(self.core.parameters()) if self.core else []
        head_lr = self.options.head_lr or self.options.lr
        return [{"params": core}, {"params": list(self.readouts.parameters()), "lr": head_lr}]

    def streamer(self, session: int = 0) -> Callable[[Tensor], Tensor]:
        """A function from the next frame to the rates (cells,) of the window that it ends."""
        readout = self.readout(session)
        recent = Ring(readout.session.history, readout.session.frame_shape, readout.device)
        return lambda frame: self(recent.push(frame)[None], session)[0, 0]

    @classmethod
    def check_frames(cls, session: Session) -> None:
        if session.channels > 1 and not cls.takes_colour:
            raise RetinaError(
                f"This model cannot take colour, and these frames have {session.channels} "
                "channels. Use --model subunit or ln, or import one of them with --channel."
            )
        if min(session.height, session.width) < (side := cls.smallest_frame):
            raise RetinaError(
                f"This model needs frames of at least {side}x{side}, and these are "
                f"{session.height}x{session.width}. Use --model subunit or ln."
            )

    @classmethod
    def quick_windows(cls, session: Session) -> float:
        """How many windows the quick preset may train on."""
        pixels = max(session.frame_size, FEWEST_PIXELS)
        return cls.quick_work / (pixels + PIXELS_A_CELL * session.cells)


def windows_of(frames: Tensor, length: int) -> Tensor:
    """Clips (N, T, H, W) to all their windows, (N * (T - length + 1), length, H, W)."""
    if frames.shape[1] == length:
        return frames
    return frames.unfold(1, length, 1).permute(0, 1, 4, 2, 3).flatten(0, 1)
