"""A cell model's job for the training loop. Each step takes a batch from every session."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.reporting.progress import log
from retina_cli.core.training.loop import Job
from retina_cli.ganglion.data.missing import correlations
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.data.windows import Clips, Windows, spread_sample, usable
from retina_cli.ganglion.evaluation.columns import VALIDATION_R
from retina_cli.ganglion.evaluation.scores import mean_over_cells
from retina_cli.ganglion.filters.cells import LinearFit
from retina_cli.ganglion.inference.batches import over_ranges, responses_over
from retina_cli.ganglion.models.base import CellModel
from retina_cli.ganglion.models.likelihoods import PlainError
from retina_cli.ganglion.training.sessions import TrainingData

# Validation looks at this share of an epoch's frames, within these bounds.
VALIDATION_SHARE, FEWEST_VALIDATION_FRAMES, MOST_VALIDATION_FRAMES = 0.08, 6000, 40_000


def steps_per_epoch(data: Sequence[TrainingData]) -> int:
    """An epoch is one pass over the longest session. Shorter ones go round again."""
    return max(each.windows.steps_per_epoch for each in data)


def job(
    network: CellModel, data: Sequence[TrainingData], fits: Sequence[LinearFit], seed: int
) -> Job[tuple[Clips, ...]]:
    steps, sessions = steps_per_epoch(data), range(len(data))
    validators = [_validator(network.only(number), data[number]) for number in sessions]

    def batches(epoch: int, skip: int) -> Iterator[tuple[Clips, ...]]:
        done = epoch * steps + skip
        endless = (_batches_after(data[number].windows, seed + number, done) for number in sessions)
        return islice(zip(*endless, strict=True), steps - skip)

    def prepare() -> None:
        for number, each in enumerate(data):
            statistics = measure_statistics(each.recording, each.training)
            network.readout(number).fit_scales(statistics, network.options.standardise)
        if fits:
            clips = [_tensor(network, batch.frames) for batch in next(batches(0, 0))]
            if network.core and any(weight.requires_grad for weight in network.core.parameters()):
                network.start_core(fits, clips)
            for number in sessions:
                network.start_from(fits[number], clips[number], number)

    def over_sessions(losses: list[Tensor]) -> Tensor:
        """Each loss is for one spike, so weighting them by spikes gives the joint likelihood."""
        spikes = torch.stack([network.readout(number).spike_count for number in sessions])
        return torch.stack(losses) @ (spikes / spikes.sum())

    def loss(batch: tuple[Clips, ...]) -> Tensor:
        losses = []
        for number, (frames, responses) in enumerate(batch):
            output = network.output(_tensor(network, frames), number)
            misfit = network.loss(output, _tensor(network, responses), number)
            losses.append(misfit + network.penalty(number))
        return over_sessions(losses)

    def validate() -> dict[str, float]:
        losses, scores = zip(*(validator() for validator in validators), strict=True)
        r = mean_over_cells(np.concatenate(scores))
        return {"val_loss": over_sessions(list(losses)).item(), "val_r": r or 0.0}

    return Job(
        model=network,
        steps_per_epoch=steps,
        batches=batches,
        loss=loss,
        validate=validate,
        prepare=prepare,
        starts_fitted=network.starts_fitted,
        chosen_by=VALIDATION_R,
        parameter_groups=network.parameter_groups(),
    )


def _batches_after(windows: Windows, seed: int, steps: int) -> Iterator[Clips]:
    first, skip = divmod(steps, windows.steps_per_epoch)
    for epoch in count(first):
        yield from windows.batches(seed, epoch, skip if epoch == first else 0)


def _validator(network: CellModel, data: TrainingData) -> Callable[[], tuple[Tensor, np.ndarray]]:
    """A function that gives one session's validation loss, and each cell's r."""
    recording, warm_up = data.recording, network.window.warm_up
    share = int(VALIDATION_SHARE * data.windows.steps_per_epoch * data.windows.batch_size)
    frames = min(max(FEWEST_VALIDATION_FRAMES, share), MOST_VALIDATION_FRAMES)
    # Pieces are long beside the history, since the start of each cannot be scored.
    pieces = spread_sample(data.validation, frames, 40 * warm_up + 1000)
    sample = usable(pieces, warm_up, "validation")
    recorded = responses_over(recording, sample, warm_up)
    respond = partial(over_ranges, network, recording, sample, warm_up, in_units=False)
    targets = _tensor(network, recorded)
    learned = usable(spread_sample(data.training, frames, 4 * warm_up + 200), warm_up, "training")
    on_training = partial(over_ranges, network, recording, learned, warm_up, in_units=False)
    responds = isinstance(network.readout().likelihood, PlainError) & (recorded > 0).any(axis=0)

    def validate() -> tuple[Tensor, np.ndarray]:
        output = network.tuned_output(respond, targets, on_training)
        predicted = network.readout().in_units(output).cpu().numpy()
        # Under the paper's losses an output may lie below zero throughout, and is then cut off.
        if silent := np.count_nonzero(responds & ~predicted.any(axis=0)):
            log(f"So far the model predicts no response at all for {silent} of the cells.")
        return network.loss(output, targets), correlations(predicted, recorded)

    return validate


def _tensor(network: CellModel, array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(network.readout().device)
