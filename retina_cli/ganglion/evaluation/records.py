"""Records for ganglion-cell models: scores, scores under noise, comparisons and speed."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, product

import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.records import Record
from retina_cli.core.training.timing import durations, time_model
from retina_cli.ganglion.data.levels import Levels
from retina_cli.ganglion.evaluation.noise import SIGMAS
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.evaluation.scores import bootstrap_interval, mean_over_cells
from retina_cli.ganglion.inference.trained import TrainedModel

MOST_TIMED_FRAMES = 6000
STREAMED_FRAMES = 2000


def evaluate(entries: Sequence[ScoredFrames], *, per_cell: bool = False) -> Iterator[Record]:
    for entry in entries:
        scores, session = entry.scores(), entry.model.session
        if per_cell:
            for index, cell in enumerate(entry.recording.cells):
                own = {name: float(values[index]) for name, values in scores.items()}
                yield entry.record({"cell": cell} | own)
            continue
        record: Record = {name: mean_over_cells(values) for name, values in scores.items()}
        for name in ("r", "feve", "bits_per_spike", "r2"):
            if name in scores:
                record[f"{name}_low"], record[f"{name}_high"] = bootstrap_interval(scores[name])
        record |= {"cells": len(scores["r"]), "silent_cells": int(np.isnan(scores["r"]).sum())}
        synthetic = entry.model.run.synthetic or entry.recording.synthetic
        record |= {"units": session.identity.units, "synthetic": synthetic}
        record["train_minutes"] = session.facts.train_minutes
        record["train_seconds"] = entry.model.run.facts.train_seconds
        yield entry.record(record)


def compare(first: Sequence[ScoredFrames], second: Sequence[ScoredFrames]) -> Iterator[Record]:
    """The first run less the second, paired cell by cell, on each session that they share."""
    pairs = [pair for pair in product(first, second) if pair[0].identity == pair[1].identity]
    if not pairs:
        raise RetinaError("The two runs were trained on different recordings. Pass --data STORE.")
    for pair in pairs:
        yield from _differences(*pair)


def _differences(first: ScoredFrames, second: ScoredFrames) -> Iterator[Record]:
    from scipy.stats import wilcoxon

    ours, theirs, about = first.scores(), second.scores(), first.record({})
    notes = [each.note for each in (first, second) if each.note]
    notes += [
        f"{each.model.run.path} diverged" for each in (first, second) if each.model.run.diverged
    ]
    caveats = {key: about[key] for key in ("split", "left_out") if about.get(key)}
    caveats |= {"note": "; ".join(dict.fromkeys(notes))} if notes else {}
    for name in ("r", "mae", "feve", "bits_per_spike", "r2"):
        gaps = ours[name] - theirs[name] if name in ours else np.empty(0)
        if len(gaps := gaps[np.isfinite(gaps)]):
            low, high = bootstrap_interval(gaps)
            yield {
                "run": str(first.model.run.path),
                "against": str(second.model.run.path),
                "data": first.name,
                "score": name,
                "difference": float(gaps.mean()),
                "low": low,
                "high": high,
                "wilcoxon_p": float(wilcoxon(gaps).pvalue) if gaps.any() else 1.0,
                "cells_higher": int((gaps > 0).sum()),
                "cells": len(gaps),
            } | caveats


def robustness(entries: Sequence[ScoredFrames], *, seed: int = 0) -> Iterator[Record]:
    for entry in entries:
        clean: Record = {}
        for sigma in SIGMAS:
            scores = entry.scores(sigma, seed)
            means: Record = {name: mean_over_cells(scores[name]) for name in ("r", "mae")}
            clean = clean or means
            changes = {
                f"{name}_change": (means[name] - old) / abs(old) if old else None
                for name, old in clean.items()
            }
            yield entry.record({"sigma": sigma} | means | changes)


def timing(entries: Sequence[ScoredFrames]) -> Iterator[Record]:
    for entry in entries:
        model, recording, bins = entry.model, entry.recording, entry.recording.bins_per_frame
        start, stop = (each // bins for each in entry.ranges[0])
        movie = recording.frames[start : min(stop, start + MOST_TIMED_FRAMES)]
        black, white = levels = model.levels_of(recording)
        speed = time_model(
            partial(model.predict, black=black, white=white),
            movie,
            len(movie) * bins - model.warm_up,
            movie[: model.warm_up // bins + 1],
            model.device,
        )
        yield entry.record(speed | stream_latency(model, movie, levels))


def stream_latency(model: TrainedModel, movie: np.ndarray, levels: Levels) -> Record:
    stream, frames = model.stream(black=levels.black, white=levels.white), cycle(movie)
    milliseconds = 1000 * durations(lambda: stream(next(frames)), STREAMED_FRAMES, model.device)
    return {
        "stream_median_ms": float(np.median(milliseconds)),
        "stream_p99_ms": float(np.percentile(milliseconds, 99)),
    }
