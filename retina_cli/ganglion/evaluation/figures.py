"""Figures of ganglion-cell models."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.figures import add_legend, grid
from retina_cli.core.reporting.labels import series_names
from retina_cli.core.reporting.records import Record
from retina_cli.core.storage.runs import run_names
from retina_cli.ganglion.analysis.receptive_fields import (
    ReceptiveFields,
    describe_cells,
    receptive_fields,
)
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.evaluation.columns import VALIDATION_R
from retina_cli.ganglion.evaluation.records import evaluate, robustness
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.runs import CellRun

TRACED_CELLS, TRACED_FRAMES = 5, 500
PORTRAITS = 9
MOST_IN_A_REPORT = 6
COLOURS = {"ON": "#d95f02", "OFF": "#1b6ca8"}


def traces(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """Predicted against recorded responses on the test split, for a few of the cells."""
    entries = ScoredFrames.for_runs(runs, data, device)
    if len({entry.identity for entry in entries}) > 1:
        raise RetinaError("This figure shows one recording. Name only its runs, or pass --data.")
    recording = entries[0].recording
    cells = _spread(len(recording.cells), TRACED_CELLS)
    recorded = entries[0].recorded()[:TRACED_FRAMES]
    seconds = (entries[0].skip + np.arange(len(recorded))) / recording.bin_rate
    figure, axes = grid(len(cells), 1, 9, max(1.3, 3 / len(cells)), sharex=True)
    for panel, cell in zip(axes[:, 0], cells, strict=True):
        panel.fill_between(seconds, recorded[:, cell], color="0.8", label="recorded")
        panel.set_ylabel(f"cell {recording.cells[cell]}")
    for entry, name in zip(entries, run_names(runs), strict=True):
        predicted = entry.predicted()[:TRACED_FRAMES]
        for panel, cell in zip(axes[:, 0], cells, strict=True):
            panel.plot(seconds, predicted[:, cell], linewidth=0.9, label=name)
    axes[-1, 0].set_xlabel("seconds")
    figure.supylabel(recording.response_label, fontsize="medium")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def seeds(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """Test r of each seed, for each configuration."""
    series = _series(evaluate(ScoredFrames.for_runs(runs, data, device)))
    groups = [[record["r"] for record in records] for records in series.values()]
    figure, ((axes,),) = grid(1, 1, max(4, 1.2 * len(groups)), 3.4)
    labels = [fill(name, 16, break_long_words=False) for name in series]
    axes.boxplot(groups, tick_labels=labels, showfliers=False)
    for place, values in enumerate(groups, 1):
        axes.plot([place] * len(values), values, "o", color="C0", alpha=0.6)
    axes.set_ylabel("test r")
    return figure


def noise(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """Test r against the noise added to the frames, as the mean over seeds."""
    series = _series(robustness(ScoredFrames.for_runs(runs, data, device)))
    return _mean_lines(series, "sigma", "sigma of the noise, of 255")


def scarcity(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """Test r against the minutes of recording trained on, from scratch and from a trained core."""
    records = list(evaluate(ScoredFrames.for_runs(runs, data, device)))
    for record, run in zip(records, runs, strict=True):
        record["model"] += " from a core" if run.settings.parent else " from scratch"
    # A quick preset's length follows the amount of data, so it does not set a line apart.
    series = _series(records, along=("train_minutes", "epochs", "steps"))
    figure = _mean_lines(series, "train_minutes", "minutes of recording")
    minutes = sorted({record["train_minutes"] for record in records})
    figure.axes[0].set_xscale("log")
    figure.axes[0].set_xticks(minutes, [f"{value:g}" for value in minutes])
    figure.axes[0].minorticks_off()
    return figure


def _series(records: Iterable[Record], along: Sequence[str] = ()) -> dict[str, list[Record]]:
    """The records that have an r, under the name of the box or line that each belongs to."""
    if not (scored := [record for record in records if record["r"] is not None]):
        raise RetinaError("No cell fires in the test split, so there is no r to draw.")
    series = defaultdict(list)
    for name, record in zip(series_names(scored, along), scored, strict=True):
        series[name].append(record)
    return series


def _mean_lines(series: dict[str, list[Record]], key: str, label: str) -> Figure:
    figure, ((axes,),) = grid(1, 1, 5, 3.4)
    for name, records in series.items():
        places = sorted({record[key] for record in records})
        means = [fmean(record["r"] for record in records if record[key] == at) for at in places]
        axes.plot(places, means, "o-", label=name)
    axes.set(xlabel=label, ylabel="test r")
    add_legend(axes)
    return figure


def mosaic(run: CellRun, data: Path | None, device: str) -> Figure:
    """The receptive fields, outlined at 1.5 standard deviations, and their time courses."""
    model = TrainedModel(run, device)
    fields = receptive_fields(model, model.recording(data))
    figure, ((space, time),) = grid(1, 2, 4.2, 3.8)
    kinds = [fields.describe(cell)["polarity"] for cell in range(len(model.cells))]
    signs = np.array([{"ON": 1, "OFF": -1}.get(kind, 0) for kind in kinds])
    signed = signs[:, None, None] * fields.maps
    strongest = np.take_along_axis(signed, np.abs(signed).argmax(axis=0)[None], axis=0)[0]
    space.imshow(strongest, cmap="RdBu_r", vmin=-1.3, vmax=1.3)
    for cell, kind in enumerate(kinds):
        if kind in COLOURS:
            _outline(space, fields, cell, COLOURS[kind])
            label = kind if cell == kinds.index(kind) else None
            time.plot(
                _lags_ms(fields),
                fields.time_courses[cell],
                color=COLOURS[kind],
                linewidth=1,
                label=label,
            )
    space.set(title=f"Receptive fields of {run.path.name}", xlabel="column", ylabel="row")
    time.set(title="Time courses", xlabel="ms before the response")
    add_legend(time)
    return figure


def cells(run: CellRun, data: Path | None, device: str) -> Figure:
    """For some of the cells: the spike-triggered average, the model's receptive field
    and time course, and the most exciting input. Movies are shown at their strongest frame."""
    model = TrainedModel(run, device)
    fields, arrays = describe_cells(model, model.recording(data))
    chosen = _spread(len(model.cells), PORTRAITS)
    figure, axes = grid(4, len(chosen), max(1.35, 3 / len(chosen)), 1.4)
    for column, cell in zip(axes.T, chosen, strict=True):
        lag = np.abs(fields.time_courses[cell]).argmax()
        for panel, image in zip(
            column[:2], (arrays["sta"][cell, lag], fields.maps[cell]), strict=True
        ):
            panel.imshow(image, cmap="RdBu_r", vmin=-np.abs(image).max(), vmax=np.abs(image).max())
        column[2].plot(_lags_ms(fields), fields.time_courses[cell])
        column[3].imshow(
            arrays["most_exciting"][cell, lag],
            cmap="gray",
            vmin=model.levels.black,
            vmax=model.levels.white,
        )
        column[0].set_title(f"{model.cells[cell]}: {fields.describe(cell)['polarity']}")
        for panel in column:
            panel.set(yticks=[], xticks=[])
        column[2].set(xlabel="ms before", xticks=_lags_ms(fields)[[0, -1]].round())
    for panel, label in zip(
        axes[:, 0], ("STA", "field", "time course", "most exciting"), strict=True
    ):
        panel.set_ylabel(label)
    figure.supxlabel(f"According to {run.path.name}", fontsize="medium")
    return figure


def _outline(axes: Any, fields: ReceptiveFields, cell: int, colour: str) -> None:
    (row, column), covariance = fields.outline(cell)
    variances, directions = np.linalg.eigh(covariance)
    angle = np.degrees(np.arctan2(*directions[:, 0]))
    width, height = 3 * np.sqrt(variances)
    axes.add_artist(Ellipse((column, row), width, height, angle=angle, fill=False, color=colour))


def _lags_ms(fields: ReceptiveFields) -> np.ndarray:
    return 1000 * np.arange(1, fields.time_courses.shape[1] + 1) / fields.frame_rate


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def for_report(
    runs: Sequence[CellRun], data: Path | None, device: str
) -> Iterator[tuple[str, Figure]]:
    by_recording: dict[str, dict[str, CellRun]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -run.facts.best.get(VALIDATION_R.name, -1)):
        by_recording[run.settings.validated_on].setdefault(run.model, run)
    for models in list(by_recording.values())[:MOST_IN_A_REPORT]:
        best = list(models.values())
        name = Recording(data).name if data else best[0].facts.data
        caption = f"Responses in {name}, from each model's best run on validation"
        yield caption, traces(best, data, device)
        yield f"Receptive fields according to {best[0].path.name}", mosaic(best[0], data, device)
