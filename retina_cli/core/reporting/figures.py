"""What all figures share, and those that need nothing but a run's history."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from retina_cli.core.errors import UsageError
from retina_cli.core.storage.runs import Run

SUFFIXES = (".png", ".pdf", ".svg")
MOST_IN_A_LEGEND = 12
STYLE = {
    "text.parse_math": False,  # Names may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "retina",
}


def style() -> Any:
    """The context to draw and save in."""
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def grid(
    rows: int, columns: int, width: float, height: float, **sharing: Any
) -> tuple[Figure, Any]:
    """A figure and its (rows, columns) axes, each `width` by `height` inches."""
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def run_names(runs: Sequence[Run]) -> list[str]:
    """The model's name where that tells the runs apart, and else the folder's."""
    counts = Counter(run.model for run in runs)
    return [run.model if counts[run.model] == 1 else run.path.name for run in runs]


def mark_synthetic(figure: Figure, runs: Sequence[Run]) -> Figure:
    if any(run.facts.get("synthetic") for run in runs):
        figure.suptitle("Synthetic retina", color="0.4")
    return figure


def add_legend(axes: Any) -> None:
    if 0 < len(axes.get_legend_handles_labels()[0]) <= MOST_IN_A_LEGEND:
        axes.legend()


def render(figure: Figure, suffix: str = ".png") -> bytes:
    """The same figure gives the same bytes: no date is written."""
    undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}.get(suffix.lower())
    figure.savefig(buffer := io.BytesIO(), format=suffix[1:].lower(), dpi=120, metadata=undated)
    return buffer.getvalue()


def curves(runs: Sequence[Run]) -> Figure:
    """Losses and validation scores against the step."""
    titles = {
        "train_loss": "training loss",
        "val_loss": "validation loss",
        "val_mse": "validation MSE of percepts",
        "val_r": "validation r",
    }
    histories = [run.history() for run in runs]
    columns = [name for name in titles if any(name in history for history in histories)] or [
        "val_loss"
    ]
    figure, axes = grid(1, len(columns), 3.4, 3)
    for panel, column in zip(axes[0], columns, strict=True):
        for index, (history, name) in enumerate(zip(histories, run_names(runs), strict=True)):
            if column in history:
                panel.plot(history["step"], history[column], ".-", color=f"C{index}", label=name)
        panel.set(xlabel="step", ylabel=titles[column])
    add_legend(axes[0, -1])
    return mark_synthetic(figure, runs)


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path} must end in .png, .pdf or .svg.")
