"""The figure of a sweep's trials."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.figures import grid, mark_synthetic
from retina_cli.core.storage.runs import find_runs
from retina_cli.studies.spaces import Range
from retina_cli.studies.sweeps import open_sweep


def trials(path: Path) -> Figure:
    """Parallel coordinates, as in the ganglion paper's Figure 17. Pruned trials are dashed."""
    from matplotlib import colormaps

    sweep, everything = open_sweep(path)
    scored = sorted(
        (trial for trial in everything if trial.value is not None),
        key=lambda trial: trial.value or 0,
    )
    if not scored:
        raise RetinaError(f"Every trial of {path} failed, so there is nothing to draw.")
    runs = find_runs([path])
    values = np.array([trial.value for trial in scored])
    is_r = any("val_r" in run.facts["best"] for run in runs)
    columns = {
        name: _axis(kind, [trial.choice[name] for trial in scored])
        for name, kind in (sweep.grid or sweep.space).items()
    }
    shown = values if is_r else -values
    columns["validation r" if is_r else "validation MSE"] = _axis(
        Range(low=shown.min(), high=shown.max()), shown.tolist()
    )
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
    return mark_synthetic(figure, runs)


def _axis(kind: Range | list, chosen: list) -> tuple[list[float], dict[float, str]]:
    """Each trial's height in [0, 1], and the labels along the axis."""
    if isinstance(kind, list):
        heights = np.linspace(0, 1, len(kind)).tolist()
        return [heights[kind.index(value)] for value in chosen], dict(
            zip(heights, map(str, kind), strict=True)
        )
    scale = np.log if kind.log else np.asarray
    heights = np.interp(scale(chosen), scale([kind.low, kind.high]), [0, 1]).tolist()
    return heights, {0: f"{kind.low:.3g}", 1: f"{kind.high:.3g}"}
