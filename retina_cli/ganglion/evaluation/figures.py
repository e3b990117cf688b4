"""Figures of ganglion-cell models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from retina_cli.core.reporting.figures import add_legend, curves, grid, mark_synthetic, run_names
from retina_cli.core.storage.runs import Run
from retina_cli.ganglion.analysis.receptive_fields import (
    ReceptiveFields,
    describe_cells,
    receptive_fields,
)
from retina_cli.ganglion.evaluation.records import Exam, evaluate, robustness
from retina_cli.ganglion.inference.trained import TrainedModel

TRACED_CELLS, TRACED_FRAMES = 5, 500
PORTRAITS = 9
MOST_IN_A_REPORT = 6
COLOURS = {"ON": "#d95f02", "OFF": "#1b6ca8"}


def traces(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """Predicted against recorded responses on the test split, for a few of the cells."""
    exams = Exam.for_runs(runs, data, device)
    recording = exams[0].recording
    cells = _spread(len(recording.cells), TRACED_CELLS)
    recorded = exams[0].recorded()[:TRACED_FRAMES]
    seconds = (exams[0].skip + np.arange(len(recorded))) / recording.frame_rate
    figure, axes = grid(len(cells), 1, 9, max(1.3, 3 / len(cells)), sharex=True)
    for panel, cell in zip(axes[:, 0], cells, strict=True):
        panel.fill_between(seconds, recorded[:, cell], color="0.8", label="recorded")
        panel.set_ylabel(f"cell {recording.cells[cell]}")
    for exam, name in zip(exams, run_names(runs), strict=True):
        if exam.recording.store.identity == recording.store.identity:
            predicted = exam.predicted()[:TRACED_FRAMES]
            for panel, cell in zip(axes[:, 0], cells, strict=True):
                panel.plot(seconds, predicted[:, cell], linewidth=0.9, label=name)
    axes[-1, 0].set_xlabel("seconds")
    figure.supylabel("spikes per frame" if recording.units == "counts" else "Hz", fontsize="medium")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return mark_synthetic(figure, runs)


def seeds(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """Test r of each seed, for each configuration."""
    groups = defaultdict(list)
    for record in evaluate(runs, data=data, device=device):
        groups[record["model"], record["config"]].append(record["r"] or 0)
    figure, ((axes,),) = grid(1, 1, max(4, 0.9 * len(groups)), 3.4)
    axes.boxplot(
        list(groups.values()), tick_labels=[model for model, _ in groups], showfliers=False
    )
    for place, values in enumerate(groups.values(), 1):
        axes.plot([place] * len(values), values, "o", color="C0", alpha=0.6)
    axes.set_ylabel("test r")
    return mark_synthetic(figure, runs)


def noise(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """Test r against the noise added to the frames, as the mean over seeds."""
    points = [
        (record["model"], record["sigma"], record["r"])
        for record in robustness(runs, data=data, device=device)
    ]
    return mark_synthetic(_mean_lines(points, "sigma of the noise, of 255"), runs)


def scarcity(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """Test r against the minutes of recording trained on, from scratch and from a trained core."""
    points = [
        (
            run.model + (" from a core" if run.settings["from"] else " from scratch"),
            record["train_minutes"],
            record["r"],
        )
        for run, record in zip(runs, evaluate(runs, data=data, device=device), strict=True)
    ]
    figure = _mean_lines(points, "minutes of recording")
    minutes = sorted({point[1] for point in points})
    figure.axes[0].set_xscale("log")
    figure.axes[0].set_xticks(minutes, [f"{value:g}" for value in minutes])
    figure.axes[0].minorticks_off()
    return mark_synthetic(figure, runs)


def _mean_lines(points: list[tuple[str, float, float | None]], label: str) -> Figure:
    import pandas as pd

    figure, ((axes,),) = grid(1, 1, 5, 3.4)
    for name, line in pd.DataFrame(points, columns=["name", "x", "r"]).groupby("name", sort=False):
        axes.plot(line.groupby("x")["r"].mean(), "o-", label=name)
    axes.set(xlabel=label, ylabel="test r")
    add_legend(axes)
    return figure


def mosaic(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """The first run's receptive fields, outlined at 1.5 standard deviations, and time courses."""
    model = TrainedModel(runs[0], device)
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
    space.set(title="Receptive fields", xlabel="column", ylabel="row")
    time.set(title="Time courses", xlabel="ms before the response")
    add_legend(time)
    return mark_synthetic(figure, runs[:1])


def cells(runs: Sequence[Run], *, data: Path | None = None, device: str = "auto") -> Figure:
    """For some of the first run's cells: the spike-triggered average, the model's receptive field
    and time course, and the most exciting input. Movies are shown at their strongest frame."""
    model = TrainedModel(runs[0], device)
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
            arrays["most_exciting"][cell, lag], cmap="gray", vmin=model.black, vmax=model.white
        )
        column[0].set_title(f"{model.cells[cell]}: {fields.describe(cell)['polarity']}")
        for panel in column:
            panel.set(yticks=[], xticks=[])
        column[2].set(xlabel="ms before", xticks=_lags_ms(fields)[[0, -1]].round())
    for panel, label in zip(
        axes[:, 0], ("STA", "field", "time course", "most exciting"), strict=True
    ):
        panel.set_ylabel(label)
    return mark_synthetic(figure, runs[:1])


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
    runs: Sequence[Run], *, data: Path | None = None, device: str = "auto"
) -> Iterator[tuple[str, Figure]]:
    yield "Training curves", curves(runs)
    by_recording: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -run.facts["best"].get("val_r", -1)):
        by_recording[run.settings["data"]].setdefault(run.model, run)
    for models in list(by_recording.values())[:MOST_IN_A_REPORT]:
        best = list(models.values())
        yield (
            f"Responses in {best[0].facts['data']}, from each model's best run on validation",
            traces(best, data=data, device=device),
        )
        yield (
            f"Receptive fields according to {best[0].path.name}",
            mosaic(best, data=data, device=device),
        )
