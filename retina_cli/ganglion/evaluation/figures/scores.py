"""Test r across runs: over seeds, under noise, and against the amount of data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from textwrap import fill

from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.figures import add_legend, grid
from retina_cli.core.reporting.labels import series_names
from retina_cli.core.reporting.records import Record
from retina_cli.ganglion.evaluation.figures.colours import RUNS
from retina_cli.ganglion.evaluation.records import evaluate, robustness
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.runs import CellRun


def seeds(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """Test r of each seed, for each configuration."""
    series = _series(evaluate(ScoredFrames.for_runs(runs, data, device)))
    groups = [[record["r"] for record in records] for records in series.values()]
    figure, ((axes,),) = grid(1, 1, max(4, 1.2 * len(groups)), 3.4)
    labels = [fill(name, 16, break_long_words=False) for name in series]
    axes.boxplot(groups, tick_labels=labels, showfliers=False, medianprops={"color": RUNS[0]})
    for place, values in enumerate(groups, 1):
        axes.plot([place] * len(values), values, "o", color=RUNS[1], alpha=0.6)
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
    axes.set_prop_cycle(color=RUNS)
    for name, records in series.items():
        places = sorted({record[key] for record in records})
        means = [fmean(record["r"] for record in records if record[key] == at) for at in places]
        axes.plot(places, means, "o-", label=name)
    axes.set(xlabel=label, ylabel="test r")
    add_legend(axes)
    return figure
