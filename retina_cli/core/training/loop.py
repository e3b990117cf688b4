"""The one training loop: schedules, early stopping, best and last weights, and resuming."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from retina_cli.core.errors import Damaged
from retina_cli.core.reporting.columns import LOWER, Score
from retina_cli.core.reporting.progress import log, progress
from retina_cli.core.settings import NotNegative, Positive, Settings
from retina_cli.core.training.checkpoints import State, load_checkpoint, save_checkpoint, weights_of
from retina_cli.core.training.devices import reuse_freed_memory
from retina_cli.core.training.soap import Soap

SECONDS_BETWEEN_CHECKPOINTS = 15.0
# The share of training over which the learning rate rises from zero.
WARM_UP = 0.05
# The ganglion paper's ReduceLROnPlateau.
PLATEAU = {"factor": 0.8, "patience": 3, "cooldown": 2, "threshold": 0.01}

LOWEST_LOSS = Score("val_loss", better=LOWER)

EpochHook = Callable[[dict[str, float]], bool]

# Named, so that a model which changes a default keeps its bounds.
Epochs = Annotated[int | None, Field(ge=0, le=10**12)]
Steps = Annotated[int | None, Field(ge=1, le=10**12)]
BatchSize = Annotated[int, Field(ge=2, le=1 << 16)]


class Schedule(Settings):
    """How long and how fast to train. Training ends at the first limit that it reaches."""

    epochs: Epochs = None
    steps: Steps = None
    minutes: Positive | None = None
    batch_size: BatchSize = 256
    lr: Positive = 1e-3
    weight_decay: NotNegative = 0.0
    decay: Literal["linear", "plateau", "none"] = "linear"
    patience: int | None = Field(None, ge=1)
    max_gradient_norm: Positive | None = None

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.epochs is None and not (self.steps or self.minutes):
            raise ValueError("Training needs a length: epochs, steps or minutes.")
        return self

    def check_used(self) -> None:
        """Refuse, for a new run, an option that the others leave with no effect."""


@dataclass
class Job[Batch]:
    """What a domain hands to the loop."""

    model: nn.Module
    steps_per_epoch: int
    batches: Callable[[int, int], Iterator[Batch]]
    """Given an epoch and the number of its batches already used, the remaining batches."""
    loss: Callable[[Batch], Tensor]
    validate: Callable[[], dict[str, float]]
    """Gives `val_loss`, and any other scores on validation data."""
    prepare: Callable[[], None] = lambda: None
    """Sets weights from the data. For a closed-form model this is the whole fit."""
    starts_fitted: bool = False
    """Whether the weights that `prepare` sets are kept unless an epoch does better."""
    chosen_by: Score = LOWEST_LOSS
    """The validation score that decides which epoch's weights are kept."""
    parameter_groups: list[dict[str, Any]] | None = None
    """For `Soap`, which is AdamW unless a group names `dims`."""


def fit(
    job: Job,
    schedule: Schedule,
    checkpoint: Path,
    on_epoch: EpochHook | None = None,
    quiet: bool = False,
) -> State:
    """Train, or resume from `checkpoint`. Training stops early if `on_epoch` returns True."""
    reuse_freed_memory()
    return _Loop(job, schedule, checkpoint, quiet).run(on_epoch)


class _Loop:
    def __init__(self, job: Job, schedule: Schedule, checkpoint: Path, quiet: bool) -> None:
        self.job, self.schedule, self.checkpoint, self.quiet = job, schedule, checkpoint, quiet
        self.parameters = [weight for weight in job.model.parameters() if weight.requires_grad]
        groups = job.parameter_groups or [{"params": self.parameters}]
        self.optimizer = Soap(groups, schedule.lr, schedule.weight_decay)
        self.peak_rates = [group["lr"] for group in self.optimizer.groups]
        epochs = math.inf if schedule.epochs is None else schedule.epochs
        self.last_step = min(epochs * job.steps_per_epoch, schedule.steps or math.inf)
        self.started = self.saved = time.monotonic()
        self.state = self._resume() or self._begin()

    def _resume(self) -> State | None:
        if not self.checkpoint.exists():
            return None
        try:
            state = load_checkpoint(self.checkpoint, self.job.model, self.optimizer)
        except Damaged:
            log("The checkpoint is damaged or from another release, so training starts again.")
            return None
        self.started -= state.seconds
        log(f"Resuming at step {state.step:,}")
        return state

    def _begin(self) -> State:
        self.job.prepare()
        state = State(best=weights_of(self.job.model))
        if self.job.starts_fitted and self.last_step:
            state.best_scores = {"epoch": 0, "step": 0} | self._validate()
        return state

    def _validate(self) -> dict[str, float]:
        self.job.model.eval()
        with torch.no_grad():
            return self.job.validate()

    def run(self, on_epoch: EpochHook | None) -> State:
        state = self.state
        with progress("Training", 1.0) as report:
            while state.status == "training":
                self._train_epoch(report)
                if state.status == "training":
                    self._judge_epoch(on_epoch)
                self._save()
        if self.job.starts_fitted and state.history and not state.best_epoch:
            log("No epoch beat the direct fit on the validation split, so the run keeps that fit.")
        return state

    def _fraction_done(self) -> float:
        if self.state.step >= self.last_step:
            return 1.0
        minutes = (time.monotonic() - self.started) / 60
        return max(self.state.step / self.last_step, minutes / (self.schedule.minutes or math.inf))

    def _train_epoch(self, report: Callable[[float], None]) -> None:
        job, state = self.job, self.state
        job.model.train()
        job.model.zero_grad()
        if self._fraction_done() >= 1:
            return
        for batch in job.batches(*divmod(state.step, job.steps_per_epoch)):
            self._set_rates()
            loss = job.loss(batch)
            if not math.isfinite(value := loss.item()):
                state.status = "diverged"
                return
            loss.backward()
            if self.schedule.max_gradient_norm:
                nn.utils.clip_grad_norm_(self.parameters, self.schedule.max_gradient_norm)
            self.optimizer.step()
            state.step += 1
            state.losses.append(value)
            report(done := self._fraction_done())
            if done >= 1 or state.step % job.steps_per_epoch == 0:
                return
            if time.monotonic() - self.saved > SECONDS_BETWEEN_CHECKPOINTS:
                self._save()

    def _set_rates(self) -> None:
        if self.schedule.decay == "linear":
            done = min(self._fraction_done() + 0.5 / self.last_step, 1.0)
            self._scale_rates(min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))

    def _scale_rates(self, share: float) -> None:
        for group, peak in zip(self.optimizer.groups, self.peak_rates, strict=True):
            group["lr"] = peak * share

    def _judge_epoch(self, on_epoch: EpochHook | None) -> None:
        job, state, scores = self.job, self.state, self._validate()
        if not all(map(math.isfinite, scores.values())):
            state.status = "diverged"
            return
        epoch = len(state.history) + 1
        row: dict[str, float] = {"epoch": epoch, "step": state.step}
        if state.losses:
            scores = {"train_loss": sum(state.losses) / len(state.losses)} | scores
        row |= scores | {"seconds": time.monotonic() - self.started}
        if not self.quiet:
            log(
                f"Epoch {epoch}: "
                + ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
            )
        merit = job.chosen_by.merit
        if not state.best_scores or merit(row) > merit(state.best_scores):
            state.best, state.best_epoch, state.best_scores = weights_of(job.model), epoch, row
        state.history.append(row)
        state.losses = []
        if self.schedule.decay == "plateau":
            self._cut_rates_on_plateau()
        if self._fraction_done() >= 1:
            state.status = "finished"
        elif epoch - state.best_epoch >= (self.schedule.patience or math.inf):
            state.status = "stopped early"
        elif on_epoch and on_epoch(row):
            state.status = "pruned"

    def _cut_rates_on_plateau(self) -> None:
        # Replaying the history spares the checkpoint a scheduler's state.
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(stand_in, **PLATEAU)  # type: ignore[arg-type]
        for row in self.state.history:
            scheduler.step(row["val_loss"])
        self._scale_rates(stand_in.param_groups[0]["lr"])

    def _save(self) -> None:
        self.saved = time.monotonic()
        self.state.seconds = self.saved - self.started
        save_checkpoint(self.checkpoint, self.job.model, self.optimizer, self.state)
