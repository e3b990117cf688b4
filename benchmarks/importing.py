"""Reading a spike CSV beside pandas, and binning spikes beside pynapple.

An argument such as 0.1 scales the numbers of spikes.
"""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from measure import race, report

from retina_cli.core.reading.arrays import spans
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import sheets
from retina_cli.ganglion.importing.trains import SpikeTrains

ROWS, SPIKES, CELLS = 3_000_000, 100_000_000, 1000
SECONDS, BIN_SECONDS = 3600, 0.01
VALUES_AT_ONCE = 8_000_000


def read_ours(path: Path) -> object:
    return sheets.read_spikes(path, Clock("--spike-unit", None, None))


def peak_gb(reader: str, path: Path) -> float:
    {"ours": read_ours, "theirs": pd.read_csv}[reader](path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def spike_csv(rows: int) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spikes.csv")
        with path.open("w") as file:
            file.write("cell,time_s\n")
            for part in spans(rows, 100_000):
                times = np.arange(part.start, part.stop) * SECONDS / rows
                pairs = zip(random.integers(CELLS, size=len(times)), times.tolist(), strict=True)
                file.writelines(f"{cell},{time:.5f}\n" for cell, time in pairs)
        # Each reader gets a new process, while this one is small: a child inherits its peak.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            peaks = {who: pool.submit(peak_gb, who, path).result() for who in ("ours", "theirs")}
        report({"case": "spike CSV, peak GB", "peer": "pandas read csv"} | peaks)
        race(
            "spike CSV, rows a second",
            (lambda: read_ours(path), rows),
            pandas_read_csv=(lambda: pd.read_csv(path), rows),
        )


def binning(total: int, seconds: int) -> None:
    import pynapple

    random = np.random.default_rng(0)
    trains = [np.sort(random.uniform(0, seconds, total // CELLS)) for _ in range(CELLS)]
    spikes = SpikeTrains({str(cell): train for cell, train in enumerate(trains)})
    epoch = pynapple.IntervalSet(0, seconds)
    group = pynapple.TsGroup(dict(enumerate(map(pynapple.Ts, trains))), time_support=epoch)
    edges = np.arange(round(seconds / BIN_SECONDS) + 1) * BIN_SECONDS

    def ours() -> None:
        for bins in spans(len(edges) - 1, VALUES_AT_ONCE // CELLS):  # As the importer asks.
            spikes.count(edges[bins.start : bins.stop + 1])

    def theirs() -> object:
        return group.count(BIN_SECONDS, epoch, dtype=np.float32)

    first = group.count(BIN_SECONDS, pynapple.IntervalSet(0, 1)).values
    np.testing.assert_array_equal(spikes.count(edges[: len(first) + 1]), first)
    race("binning, spikes a second", (ours, total), pynapple_count=(theirs, total))


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    spike_csv(round(ROWS * scale))
    binning(round(SPIKES * scale), round(SECONDS * scale))
