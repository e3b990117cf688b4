"""A recording at a glance, to check an import by eye."""

from itertools import pairwise
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from retina_cli.ganglion.data.alignment import measure_alignment
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.importing.summary import summarise

# The whole recording is drawn in this many steps of time, for no more than this many cells.
STEPS, MOST_CELLS = 600, 200
SPLIT_COLOURS = {"train": "C0", "val": "C1", "test": "C2"}
SECONDS_OF_MOVIE = 5


def overview(recording: Recording) -> Figure:
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplot_mosaic(
        [["frame", "pixel", "alignment"], ["splits"] * 3, ["responses"] * 3, ["text"] * 3],
        height_ratios=[4, 0.35, 5, 3],
    )
    _show_movie(axes["frame"], axes["pixel"], recording)
    _show_alignment(axes["alignment"], recording)
    _show_responses(axes["responses"], recording)
    for name, colour in SPLIT_COLOURS.items():
        seconds = np.reshape(recording.splits[name], (-1, 2)) / recording.frame_rate
        axes["splits"].broken_barh(
            [(a, b - a) for a, b in seconds], (0, 1), color=colour, label=name
        )
    axes["splits"].sharex(axes["responses"])
    axes["splits"].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    text = "\n".join(fill(line, 150) for line in summarise(recording))
    axes["text"].text(0, 1, text, va="top", linespacing=1.4)
    for name in ("splits", "text"):
        axes[name].axis("off")
    return figure


def _show_movie(picture: Any, course: Any, recording: Recording) -> None:
    (black, white), count = recording.levels, len(recording.frames)
    frame = np.atleast_3d(recording.frames[count // 2])
    # Colour channels lie side by side, since they need not be red, green and blue.
    side_by_side = np.hstack(list(np.moveaxis(frame, 2, 0)))
    image = picture.imshow(
        side_by_side, cmap="gray", vmin=black, vmax=white, interpolation="nearest"
    )
    picture.figure.colorbar(image, ax=picture)
    picture.set(title=f"Frame {count // 2:,}" + ", by colour" * (frame.shape[2] > 1))
    picture.set(xlabel="column", ylabel="row")
    picture.locator_params(integer=True, min_n_ticks=1)
    shown = min(count, max(2, round(SECONDS_OF_MOVIE * recording.frame_rate)), 1000)
    middle = recording.frames[:shown, frame.shape[0] // 2, frame.shape[1] // 2]
    course.step(np.arange(shown) / recording.frame_rate, middle, where="post", linewidth=0.9)
    course.set(title="The middle pixel", xlabel="seconds")


def _show_alignment(axes: Any, recording: Recording) -> None:
    found = measure_alignment(
        recording.frames, recording.responses, recording.frame_rate, recording.units
    )
    axes.set(title="Alignment", xlabel="seconds from frame to response", ylabel="evidence (s.d.)")
    if found:
        reach = max(6 * found.latest, 1.3 * abs(found.best_lag() or 0))
        near = np.abs(found.lags) <= reach
        axes.plot(found.lags[near], found.evidence[near], linewidth=0.9)
        axes.axvspan(0, found.latest, color="0.9", zorder=0, label="expected")
        axes.legend()


def _show_responses(axes: Any, recording: Recording) -> None:
    bins, cells = recording.responses.shape
    edges = np.unique(np.linspace(0, bins, STEPS + 1).astype(int))
    chosen = np.unique(np.linspace(0, cells - 1, MOST_CELLS).astype(int))
    steps = pairwise(edges)
    means = np.stack([known_mean(recording.responses[a:b][:, chosen], axis=0) for a, b in steps])
    low, high = np.nanpercentile(means, [0.5, 99.5]) if np.isfinite(means).any() else (0, 1)
    image = axes.imshow(
        means.T,
        cmap=colormaps["magma"].with_extremes(bad="0.7"),
        vmin=low,
        vmax=high,
        aspect="auto",
        interpolation="nearest",
        extent=(0, bins / recording.bin_rate, cells - 0.5, -0.5),
    )
    axes.figure.colorbar(image, ax=axes, label=recording.response_label, pad=0.01)
    axes.set(xlabel="seconds, with the trials end to end. Grey is not known", ylabel="cell")
    axes.locator_params(axis="y", integer=True, min_n_ticks=1)
