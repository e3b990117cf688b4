"""What an import understood, in a few lines for the user to check."""

from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import blocks
from retina_cli.core.reporting.progress import log
from retina_cli.ganglion.data.faults import misalignments
from retina_cli.ganglion.data.recordings import Recording


def announced(path: Path) -> Path:
    log("\n".join(summarise(Recording(path))))
    return path


def summarise(recording: Recording) -> list[str]:
    facts, (count, height, width, *colours) = recording.facts, recording.frames.shape
    size = f"{height}x{width} " + (f"pixels in {colours[0]} colours" if colours else "grey pixels")
    size += f" of {facts.pixel_um:g} µm" if facts.pixel_um else ""
    trials, cells = len(recording.array("borders")) - 1, len(facts.cells)
    known, mean = _known_share_and_mean(recording)
    bins = f", {facts.bins_per_frame} bins a frame" * (facts.bins_per_frame > 1)
    hertz = mean * (recording.bin_rate if facts.units == "counts" else 1)
    level = f"a mean of {mean:.3g}" if facts.units == "trace" else f"{hertz:.3g} Hz on average"
    unknown = f" {1 - known:.2%} are not known." * (known < 1)
    lengths = {name: sum(b - a for a, b in ranges) for name, ranges in recording.splits.items()}
    repeats = f", shown {facts.repeats} times" * (facts.repeats > 0)
    return [
        f"Movie: {count:,} frames of {size} at {facts.frame_rate:.5g} Hz, "
        f"{count / facts.frame_rate:,.1f} s in {trials:,} trial{'s' * (trials > 1)}. "
        f"Black to white is {recording.levels}.",
        f"Responses: {cells:,} cell{'s' * (cells > 1)} as {facts.units}{bins}, {level}.{unknown}",
        f"Frames to train on: {lengths['train']:,}. To validate: {lengths['val']:,}. "
        f"To test: {lengths['test']:,}{repeats}.",
        *facts.notes,
        *_alignment(recording),
    ]


def _known_share_and_mean(recording: Recording) -> tuple[float, float]:
    known, total, (bins, cells) = 0, 0.0, recording.responses.shape
    for rows in blocks(bins, cells):
        values = recording.responses[rows]
        is_known = ~np.isnan(values)
        known += int(is_known.sum())
        total += float(values.sum(dtype=np.float64, where=is_known))
    return known / (bins * cells), total / max(known, 1)


def _alignment(recording: Recording) -> list[str]:
    if recording.store.settings.get("trust_clocks") or recording.store.format == 1:
        return []
    if found := misalignments(recording):
        return [f"MISALIGNED: {each}" for each in found]
    if (lag := recording.facts.lag_s) is None:
        return ["Alignment: the sample shows no one lag at which the responses follow the movie."]
    return [f"Alignment: the responses follow the movie after {1000 * lag:.0f} ms."]
