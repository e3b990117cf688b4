"""Predicted against recorded responses, on the frames that score a model."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.core.reporting.charts import Chart, Line, draw
from retina_cli.core.reporting.figures import add_caption, grid, shortened
from retina_cli.core.storage.runs import run_names
from retina_cli.ganglion.data.missing import known_mean
from retina_cli.ganglion.evaluation.figures.colours import RECORDED_SPIKES, RECORDED_TRACE, RUNS
from retina_cli.ganglion.evaluation.figures.field_charts import spread
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.runs import CellRun

MOST_CELLS = 5
# A chart spans whichever of these is longer.
BINS, SECONDS = 500, 5
SHIFTED = "A baseline drifts, so each prediction is shifted to the mean of the trace shown."


class Responses:
    """What was recorded in the scored frames, and each named model's prediction of it."""

    def __init__(self, entries: Mapping[str, ScoredFrames]) -> None:
        first = next(iter(entries.values()))
        self.recording, self.recorded = first.recording, first.recorded()
        self.predicted = {name: entry.predicted() for name, entry in entries.items()}
        lengths = [stop - start for start, stop in first.ranges]
        trials = np.repeat(np.arange(len(lengths)), lengths)
        scored = np.concatenate([np.arange(length) >= first.skip for length in lengths])
        # Where each row lies with the trials end to end, and which unbroken stretch it is in.
        self.bins = np.flatnonzero(scored)[first.kept]
        self.stretches = self.bins - np.arange(len(self.bins)) + trials[self.bins]

    def rows_for(self, cells: list[int]) -> slice:
        """Those to draw, from the first in which any of these cells is known."""
        start = int(np.isfinite(self.recorded[:, cells]).any(axis=1).argmax())
        span = max(BINS, SECONDS * self.recording.bin_rate)
        return slice(start, int(np.searchsorted(self.bins, self.bins[start] + span)))

    def chart(self, cell: int, rows: slice) -> Chart:
        """No line crosses from one trial to the next, or over frames that are left out."""
        rate, breaks = self.recording.bin_rate, np.flatnonzero(np.diff(self.stretches[rows])) + 1
        seconds = np.insert(self.bins[rows], breaks, self.bins[rows][breaks]) / rate

        def broken(responses: np.ndarray) -> np.ndarray:
            return np.insert(responses[rows, cell].astype(float), breaks, np.nan)

        # Each recorded bin is a step, so that one between two unknown bins still shows.
        edges = (seconds[:, None] + np.array([-0.5, 0.5]) / rate).ravel()
        recorded = Line(
            edges, broken(self.recorded).repeat(2), RECORDED_SPIKES, "recorded", "filled"
        )
        if self.recording.units == "trace":
            recorded = recorded._replace(colour=RECORDED_TRACE, style="thin")
        predicted = [
            Line(
                seconds,
                self._levelled(broken(responses), broken(self.recorded)),
                colour,
                name,
                "thin",
            )
            for (name, responses), colour in zip(self.predicted.items(), cycle(RUNS))
        ]
        return Chart("seconds of test data", self.recording.response_label, [recorded, *predicted])

    @property
    def note(self) -> str:
        return SHIFTED if self.recording.units == "trace" else ""

    def _levelled(self, predicted: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        """A trace may have bleached since training, which neither r nor R2 counts."""
        if self.recording.units != "trace":
            return predicted
        return predicted + np.nan_to_num(known_mean(recorded - predicted, 0))


def traces(runs: Sequence[CellRun], data: Path | None, device: str) -> Figure:
    """On the test split, for a few of the cells."""
    entries = ScoredFrames.for_runs(runs, data, device)
    if len({entry.identity for entry in entries}) > 1:
        raise RetinaError("This figure shows one recording. Name only its runs, or pass --data.")
    return traces_of(entries)


def traces_of(rivals: Sequence[ScoredFrames]) -> Figure:
    names = run_names([entry.model.run for entry in rivals])
    responses = Responses(dict(zip(names, rivals, strict=True)))
    recording = responses.recording
    cells = spread(len(recording.cells), MOST_CELLS)
    figure, axes = grid(len(cells), 1, 9, max(1.3, 3 / len(cells)), sharex=True)
    for panel, cell in zip(axes[:, 0], cells, strict=True):
        draw(responses.chart(cell, responses.rows_for(cells)), panel)
        panel.set_title(f"cell {shortened(recording.cells[cell])}", loc="left", fontsize="medium")
        panel.set_ylabel("")
        panel.label_outer()
    figure.supylabel(recording.response_label, fontsize="medium")
    if responses.note:
        add_caption(figure, responses.note)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure
