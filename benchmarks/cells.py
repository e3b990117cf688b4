"""Cell models and receptive fields beside the STA baseline, RFEst, pyret and open-retina.

Each r is the mean over cells, on the test bins that `retina eval` scores. Times leave out start-up.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sta_baseline
from cell_data import HISTORY, Splits, with_cells
from measure import report
from peer_process import run_peer

from retina_cli import Recording, TrainedModel, evaluate, synthesize, train
from retina_cli.ganglion.evaluation.scores import mean_over_cells

MODELS = ("ln", "subunit")
PARTS = (*MODELS, "baseline", "rfest", "pyret", "openretina")
# `subunit` gets these shares of open-retina's time in turn, until it has caught up.
LADDER = (1 / 100, 1 / 60, 1 / 40, 1 / 25, 1 / 15, 1 / 8, 1 / 4)


class Trained(NamedTuple):
    run: Path
    seconds: float

    def r(self) -> np.ndarray:
        return np.array([each["r"] for each in evaluate(self.run, per_cell=True)], float)


class Cases:
    """What is measured on one recording. Runs and stores go in `scratch`."""

    def __init__(self, recording: Recording, scratch: Path) -> None:
        self.recording, self.scratch = recording, scratch

    def scores(self, parts: list[str], rfest_cells: int) -> None:
        """All cells, and then those few that RFEst has the time for."""
        runs = {model: self.train(model, self.recording).run for model in MODELS if model in parts}
        data = self.data_for(*runs.values())
        # Named together, the runs are scored on the same bins.
        records = evaluate(*runs.values(), per_cell=True) if runs else []
        r = {
            model: np.array([each["r"] for each in records if each["model"] == model], float)
            for model in runs
        }
        if "baseline" in parts:
            r["baseline"] = data.test.r(sta_baseline.predict(data)[1])
        count = len(self.recording.cells)
        if r and ("rfest" not in parts or rfest_cells < count):
            self.report_r(count, r)
        if "rfest" in parts:
            chosen = min(count, rfest_cells)
            cells = ((np.arange(chosen) + 0.5) * count / chosen).astype(int)
            theirs = self.against_rfest(data.of_cells(cells), cells)
            self.report_r(chosen, {name: r[name][cells] for name in r} | {"rfest": theirs})

    def against_rfest(self, data: Splits, cells: np.ndarray) -> np.ndarray:
        """`ln` takes the whole frames of the same cells, and RFEst only a crop around each."""
        few = with_cells(self.recording, cells, self.scratch / "few.zarr")
        self.warm_up("ln")
        ours = self.train("ln", few)
        theirs = run_peer("rfest_glm", data, trace=self.recording.units == "trace")
        their_r = data.test.r(theirs["test"])
        r = {"our_r": mean_over_cells(ours.r()), "their_r": mean_over_cells(their_r)}
        for peer, key in (("RFEst, tuned", "seconds"), ("RFEst, one fit", "seconds_one_fit")):
            self.report_seconds("ln", peer, ours.seconds, theirs[key], cells=len(cells), **r)
        return their_r

    def against_pyret(self) -> None:
        from retina_cli.ganglion.analysis.measuring import recording_fields

        recording_fields(self.small())
        fields, seconds = timed(lambda: recording_fields(self.recording))
        theirs = run_peer("pyret_sta", self.data_for(), lags=len(fields.lags_ms))
        about = {"cells": len(fields.cells), "lags": len(fields.lags_ms)}
        self.report_seconds("fields", "pyret sta", seconds, theirs["seconds"], **about)

    def against_openretina(self, minutes: float, their_r: float | None) -> None:
        if their_r is None:
            data = self.data_for()
            cnn = run_peer(
                "openretina_cnn", data, minutes=minutes, bin_rate=self.recording.bin_rate
            )
            r = data.test.r(cnn["test"])
            self.report_r(len(r), {"openretina": r})
            their_r = float(np.nanmean(r))
        self.warm_up("subunit")
        for share in LADDER:
            ours = self.train("subunit", self.recording, share * minutes)
            our_r = float(np.nanmean(ours.r()))
            case = "subunit, caught up" if our_r >= their_r else "subunit, still behind"
            self.report_seconds(
                case, "open-retina", ours.seconds, 60 * minutes, our_r=our_r, their_r=their_r
            )
            if our_r >= their_r:
                break

    def data_for(self, *runs: Path) -> Splits:
        return Splits.of(self.recording, max([HISTORY, *(TrainedModel(r).history for r in runs)]))

    def train(self, model: str, recording: Recording, minutes: float | None = None) -> Trained:
        run = Path(tempfile.mkdtemp(dir=self.scratch), model)
        return Trained(*timed(lambda: train(model, run, data=recording, minutes=minutes)))

    def small(self) -> Recording:
        return Recording(synthesize(self.scratch / "small.zarr", 2, 2000, height=12, width=12))

    def warm_up(self, model: str) -> None:
        """Imports and compiled kernels."""
        self.train(model, self.small(), None if model == "ln" else 0.02)

    def report_r(self, cells: int, r: dict[str, np.ndarray]) -> None:
        means = {name: mean_over_cells(values) for name, values in r.items()}
        report({"case": "r", "data": self.recording.name, "cells_scored": cells} | means)

    def report_seconds(
        self, case: str, peer: str, ours: float, theirs: float | np.ndarray, **more: float | None
    ) -> None:
        seconds = {"our_seconds": round(ours, 2), "their_seconds": round(float(theirs), 2)}
        names = {"case": case, "data": self.recording.name, "peer": peer}
        report(names | seconds | {"ratio": round(float(theirs) / ours, 2)} | more)


def timed[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("recordings", nargs="*", type=Path, help="Stores. Default: a synthetic one.")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="Default: all.")
    add("--rfest-cells", type=int, default=6, help="How many RFEst fits, evenly spread.")
    add("--minutes", type=float, default=10, help="How long open-retina trains.")
    add("--openretina-r", type=float, help="Its r from an earlier run, so that it need not train.")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    for path in options.recordings or [None]:
        with tempfile.TemporaryDirectory() as folder:
            recording = Recording(path or synthesize(Path(folder, "noise.zarr"), scene="noise"))
            cases = Cases(recording, Path(folder))
            if set(options.parts) - {"pyret", "openretina"}:
                cases.scores(options.parts, options.rfest_cells)
            # pyret takes spike times, and open-retina's loss is Poisson.
            if "pyret" in options.parts and recording.units == "counts":
                cases.against_pyret()
            if "openretina" in options.parts and recording.units != "trace":
                cases.against_openretina(options.minutes, options.openretina_r)


if __name__ == "__main__":
    main()
