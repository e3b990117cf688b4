"""Records for ganglion-cell models: scores, scores under noise, comparisons and speed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.runs import Run
from retina_cli.core.training.timing import durations, time_model
from retina_cli.ganglion.data.recordings import Recording, Rows
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.windows import usable
from retina_cli.ganglion.evaluation.scores import bootstrap_interval, cell_scores, mean_over_cells
from retina_cli.ganglion.inference.batches import responses_over
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.models.base import DEFAULT_HISTORY

SIGMAS = (0, 25, 50)
SPLITS = ("test", "val")
MOST_TIMED_FRAMES = 6000
STREAMED_FRAMES = 2000


@dataclass
class Exam:
    """A model, and the frames that score it: all but the first `skip` of each range."""

    model: TrainedModel
    recording: Recording
    split: str
    ranges: Ranges
    skip: int

    @classmethod
    def for_runs(
        cls, runs: Sequence[Run], data: Path | None, device: str, split: str = "test"
    ) -> list["Exam"]:
        """Models on the same recording are scored on the same frames, whatever their history."""
        if split not in SPLITS:
            raise UsageError(unknown("split", split, SPLITS))
        models = [TrainedModel(run, device) for run in runs]
        recordings = [model.recording(data) for model in models]
        exams = []
        for model, recording in zip(models, recordings, strict=True):
            trained_here = model.run.settings["data"] == recording.store.identity
            if (
                split == "val"
                and trained_here
                and model.run.settings["split"] != recording.split_identity
            ):
                raise RetinaError(
                    f"{recording.path} was split anew after {model.run.path} was trained on it."
                )
            ranges = recording.splits[split]
            skip = max(
                m.history
                for m, r in zip(models, recordings, strict=True)
                if r.store.identity == recording.store.identity
            )
            if max((stop - start for start, stop in ranges), default=0) > 2 * DEFAULT_HISTORY:
                skip = max(skip, DEFAULT_HISTORY)
            exams.append(cls(model, recording, split, usable(ranges, skip, split), skip))
        return exams

    def heading(self) -> Record:
        return self.model.run.record(self.recording.name) | (
            {"split": "val"} if self.split == "val" else {}
        )

    def recorded(self) -> np.ndarray:
        return responses_over(self.recording, self.ranges, self.skip)

    def predicted(self, sigma: float = 0, seed: int = 0) -> np.ndarray:
        parts = []
        for start, stop in self.ranges:
            movie = _Noisy(self.recording.movie(start, stop), self.model, sigma, seed)
            parts.append(np.concatenate(list(self.model.predict_blocks(movie)))[self.skip :])
        return np.concatenate(parts)

    def scores(self, sigma: float = 0, seed: int = 0) -> dict[str, np.ndarray]:
        recording = self.recording
        repeats = recording.repeats if self.split == "test" else None
        to_counts = 1 if recording.units == "counts" else 1 / recording.frame_rate
        repeats = None if repeats is None else repeats[:, self.skip :]
        return cell_scores(self.predicted(sigma, seed), self.recorded(), repeats, to_counts)


class _Noisy:
    """A movie with clipped Gaussian noise, `sigma` in 255ths of white. Each frame has its own
    seed, so a frame looks the same in every window and to every model."""

    def __init__(self, movie: Rows, model: TrainedModel, sigma: float, seed: int) -> None:
        self.movie, self.shape, self.model, self.sigma, self.seed = (
            movie,
            movie.shape,
            model,
            sigma,
            seed,
        )

    def __len__(self) -> int:
        return len(self.movie)

    def __getitem__(self, rows: slice) -> np.ndarray:
        frames, black, white = self.movie[rows], self.model.black, self.model.white
        if not self.sigma:
            return frames
        seeds = ([self.seed, self.movie.start + at] for at in range(rows.start, rows.stop))
        noise = np.stack(
            [
                np.random.default_rng(seed).standard_normal(self.shape[1:], np.float32)
                for seed in seeds
            ]
        )
        frames = frames * np.float32(self.model.pixel_factor(frames))
        return np.clip(frames + noise * (self.sigma / 255 * (white - black)), black, white)


def evaluate(
    runs: Sequence[Run],
    *,
    data: Path | None = None,
    split: str = "test",
    per_cell: bool = False,
    device: str = "auto",
) -> Iterator[Record]:
    for exam in Exam.for_runs(runs, data, device, split):
        scores = exam.scores()
        if per_cell:
            for index, cell in enumerate(exam.recording.cells):
                yield (
                    exam.heading()
                    | {"cell": cell}
                    | {name: float(values[index]) for name, values in scores.items()}
                )
            continue
        record = exam.heading() | {name: mean_over_cells(values) for name, values in scores.items()}
        for name in ("r", "feve", "bits_per_spike"):
            if name in scores:
                record[f"{name}_low"], record[f"{name}_high"] = bootstrap_interval(scores[name])
        facts = exam.model.run.facts
        record |= {"cells": len(scores["r"]), "silent_cells": int(np.isnan(scores["r"]).sum())}
        yield record | {
            key: facts[key] for key in ("units", "synthetic", "train_minutes", "train_seconds")
        }


def compare(
    runs: Sequence[Run], *, data: Path | None = None, split: str = "test", device: str = "auto"
) -> Iterator[Record]:
    """The first run less the second, paired cell by cell."""
    from scipy.stats import wilcoxon

    first, second = Exam.for_runs(runs, data, device, split)
    if first.recording.store.identity != second.recording.store.identity:
        raise RetinaError("The two runs were trained on different recordings. Pass --data STORE.")
    ours, theirs = first.scores(), second.scores()
    for name in ("r", "mae", "feve", "bits_per_spike"):
        gaps = ours[name] - theirs[name] if name in ours else np.empty(0)
        if len(gaps := gaps[np.isfinite(gaps)]):
            low, high = bootstrap_interval(gaps)
            yield {
                "run": str(first.model.run.path),
                "against": str(second.model.run.path),
                "data": first.recording.name,
                "score": name,
                "difference": float(gaps.mean()),
                "low": low,
                "high": high,
                "wilcoxon_p": float(wilcoxon(gaps).pvalue) if gaps.any() else 1.0,
                "cells_higher": int((gaps > 0).sum()),
                "cells": len(gaps),
            }


def robustness(
    runs: Sequence[Run], *, data: Path | None = None, seed: int = 0, device: str = "auto"
) -> Iterator[Record]:
    for exam in Exam.for_runs(runs, data, device):
        clean: Record = {}
        for sigma in SIGMAS:
            scores = exam.scores(sigma, seed)
            means: Record = {name: mean_over_cells(scores[name]) for name in ("r", "mae")}
            clean = clean or means
            changes = {
                f"{name}_change": (means[name] - old) / abs(old) if old else None
                for name, old in clean.items()
            }
            yield exam.heading() | {"sigma": sigma} | means | changes


def timing(
    runs: Sequence[Run], *, data: Path | None = None, device: str = "auto"
) -> Iterator[Record]:
    for exam in Exam.for_runs(runs, data, device):
        model, (start, stop) = exam.model, exam.ranges[0]
        movie = exam.recording.frames[start : min(stop, start + MOST_TIMED_FRAMES)]
        speed = time_model(
            model.predict,
            movie,
            len(movie) - model.history,
            movie[: model.history + 1],
            model.device,
        )
        yield exam.heading() | speed | stream_latency(model, movie)


def stream_latency(model: TrainedModel, movie: np.ndarray) -> Record:
    from itertools import cycle

    stream, frames = model.stream(), cycle(movie)
    milliseconds = 1000 * durations(lambda: stream(next(frames)), STREAMED_FRAMES, model.device)
    return {
        "stream_median_ms": float(np.median(milliseconds)),
        "stream_p99_ms": float(np.percentile(milliseconds, 99)),
    }
