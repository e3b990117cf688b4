"""`retina plot`: finding who draws a figure, and the figures that belong to no one task."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from retina_cli import tasks
from retina_cli.core.errors import RetinaError, UsageError, unknown
from retina_cli.core.reporting.columns import Score
from retina_cli.core.reporting.figures import SUFFIXES, add_legend, grid, render, style
from retina_cli.core.storage.manifests import Store
from retina_cli.core.storage.outputs import Output, stamp_for
from retina_cli.core.storage.runs import Run, run_names
from retina_cli.core.training.devices import choose_device
from retina_cli.ganglion.data.recordings import DEFAULT_PATH, RECORDING, Recording
from retina_cli.options import ScoringOptions
from retina_cli.prosthesis.data.targets import target_files
from retina_cli.studies.evaluation import ALWAYS_USED
from retina_cli.studies.spaces import Range
from retina_cli.studies.sweeps import open_sweep

DRAWN_BY = {kind: task for task in tasks.TASKS for kind in task.figures}
FIGURES = [*DRAWN_BY, "curves", "trials", "recording", "fit"]
# The figures that a recording gives by itself.
OF_RECORDINGS = ("recording", "mosaic", "cells")


def write_figure(kind: str, paths: Sequence[Path], options: ScoringOptions, output: Output) -> None:
    """Draw those of the runs at `paths` that this kind of figure can show."""
    if kind not in FIGURES:
        raise UsageError(unknown("figure", kind, FIGURES))
    suffix, task = output.suffix(*SUFFIXES), DRAWN_BY.get(kind)
    if kind == "fit":
        return _write_of_drawings(paths, options, output, suffix)
    used = task.figures[kind] if task else ()
    if kind == "recording" and options.data:
        paths, used = [*paths, options.data], ("data",)
    options.refuse_all_but([*used, *ALWAYS_USED], f"the {kind} figure")
    choose_device(options.device)
    if kind == "trials" and len(paths) != 1:
        raise UsageError("Name one sweep: retina plot trials runs/NAME")
    if kind == "recording" or (kind in OF_RECORDINGS and any(map(_is_recording, paths))):
        options.refuse_all_but([*ALWAYS_USED, *["data"] * (kind == "recording")], "a recording")
        return _write_of_recording(kind, paths, output, suffix)
    # A figure of a patient needs no run.
    runs = tasks.open_runs(paths) if paths or "patient" not in used else []
    if task and runs and not (runs := tasks.by_task(runs).get(task, [])):
        raise RetinaError(
            f"The {kind} figure shows {task.title.lower()}, and these runs hold none."
        )
    stamp = stamp_for(kind, options, *(run.store.content for run in runs))
    with output.writing(target_files(options.targets), stamp) as draft, style():
        if task:
            figure = task.draw(kind, runs, options)
        else:
            figure = curves(runs) if kind == "curves" else trials(paths[0], runs)
        draft.path.write_bytes(render(marked(figure, runs), suffix, stamp))


def _write_of_drawings(
    paths: Sequence[Path], options: ScoringOptions, output: Output, suffix: str
) -> None:
    options.refuse_all_but(["patient", "screen_deg", "subject", *ALWAYS_USED], "the fit figure")
    if len(paths) != 1:
        raise UsageError("Name the drawings: retina plot fit drawings.csv --patient fitted.toml")
    from retina_cli.prosthesis.evaluation.figures.drawings import drawings_figure
    from retina_cli.prosthesis.fitting.fitted import open_drawings

    drawings, patient = open_drawings(
        paths[0], options.patient, options.screen_deg, options.subject
    )
    stamp = stamp_for("fit", patient, drawings.electrodes.tolist(), drawings.shapes.tolist())
    with output.writing(drawings.files, stamp) as draft, style():
        draft.path.write_bytes(render(drawings_figure(drawings, patient), suffix, stamp))


def _is_recording(path: Path) -> bool:
    return bool((store := Store.peek(path)) and store.kind == RECORDING.name)


def _write_of_recording(kind: str, paths: Sequence[Path], output: Output, suffix: str) -> None:
    if len(paths) > 1:
        raise UsageError(f"Name one recording: retina plot {kind} {DEFAULT_PATH}")
    recording = Recording(paths[0] if paths else DEFAULT_PATH)
    stamp = stamp_for(kind, recording.identity, recording.split_identity)
    with output.writing(stamp=stamp) as draft, style():
        if kind == "recording":
            from retina_cli.ganglion.analysis.overview import overview

            figure = overview(recording)
            figure.suptitle(recording.name)
        else:
            from retina_cli.ganglion.analysis.sources import FieldSource
            from retina_cli.ganglion.evaluation.figures.of_fields import draw_fields

            figure = marked(draw_fields(kind, FieldSource(recording)), [recording])
        draft.path.write_bytes(render(figure, suffix, stamp))


def marked(figure: Figure, sources: Sequence[Run | Recording]) -> Figure:
    """With a title that says so, if any of its data is made up."""
    if any(source.synthetic for source in sources):
        figure.suptitle("Synthetic retina", color="0.4")
    return figure


def curves(runs: Sequence[Run]) -> Figure:
    """Losses and validation scores against the step."""
    titles = {"train_loss": "training loss", "val_loss": "validation loss"}
    titles |= {task.validation.name: _spelled_out(task.validation) for task in tasks.TASKS}
    histories = [run.history() for run in runs]
    columns = [name for name in titles if any(name in history for history in histories)]
    figure, axes = grid(1, len(columns) or 1, 3.4, 3)
    for panel, column in zip(axes[0], columns or ["val_loss"], strict=True):
        for index, (history, name) in enumerate(zip(histories, run_names(runs), strict=True)):
            if column in history:
                panel.plot(history["step"], history[column], ".-", color=f"C{index}", label=name)
        panel.set(xlabel="step", ylabel=titles[column])
    add_legend(max(axes[0][::-1], key=lambda panel: len(panel.lines)))
    return figure


def _spelled_out(score: Score) -> str:
    return score.heading.replace("val ", "validation ")


def trials(path: Path, runs: Sequence[Run]) -> Figure:
    """Parallel coordinates, as in the ganglion paper's Figure 17. Pruned trials are dashed."""
    from matplotlib import colormaps

    sweep, everything = open_sweep(path)
    scored = [trial for trial in everything if trial.value is not None]
    if not scored:
        raise RetinaError(f"Every trial of {path} failed, so there is nothing to draw.")
    scored.sort(key=lambda trial: trial.value or 0)
    values = np.array([trial.value for trial in scored])
    score = tasks.task_of(runs[0].model).validation
    columns = {
        name: _axis(kind, [trial.choice[name] for trial in scored])
        for name, kind in (sweep.grid or sweep.space).items()
    }
    shown = score.better * values
    columns[_spelled_out(score)] = _axis(Range(low=shown.min(), high=shown.max()), shown.tolist())
    figure, ((axes,),) = grid(1, 1, max(5, 1.3 * len(columns)), 4)
    for index, trial in enumerate(scored):
        colour = colormaps["viridis"]((values[index] - values[0]) / (np.ptp(values) or 1) * 0.9)
        axes.plot(
            [heights[index] for heights, _ in columns.values()],
            "--" if trial.status == "pruned" else "-",
            color=colour,
        )
    for place, (_, ticks) in enumerate(columns.values()):
        axes.axvline(place, color="0.6", linewidth=0.8)
        for height, text in ticks.items():
            axes.text(
                place,
                height,
                text,
                ha="center",
                va="center",
                bbox={"color": "white", "pad": 1, "alpha": 0.85},
            )
    axes.set_xticks(range(len(columns)), list(columns))
    axes.set(yticks=[], ylim=(-0.06, 1.06), frame_on=False)
    return figure


def _axis(kind: Range | list, chosen: list) -> tuple[list[float], dict[float, str]]:
    """Each trial's height in [0, 1], and the labels along the axis."""
    if isinstance(kind, list):
        heights = np.linspace(0, 1, len(kind)).tolist()
        labels = dict(zip(heights, map(str, kind), strict=True))
        return [heights[kind.index(value)] for value in chosen], labels
    scale = np.log if kind.log else np.asarray
    heights = np.interp(scale(chosen), scale([kind.low, kind.high]), [0, 1]).tolist()
    return heights, {0: f"{kind.low:.3g}", 1: f"{kind.high:.3g}"}
