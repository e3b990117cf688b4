"""Running a script of benchmarks/peers in the peers' environment, on plain .npy files."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sta_baseline
from cell_data import Split, Splits

FOLDER = Path(__file__).parent
PYTHON = Path(os.environ.get("PEERS_PYTHON", FOLDER.parent / ".venv-cell-peers/bin/python"))
ENVIRONMENT = {
    # What speeds us up is given to the peers too: freed memory is reused, and compiled code kept.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 27),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    "JAX_COMPILATION_CACHE_DIR": str(PYTHON.parents[1] / "jax-cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # Or JAX would compile RFEst's data into each fit.
    "JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": "1",
}
# They are enough to find a cell.
LAGS_FOR_PEAKS, BINS_FOR_PEAKS = 16, 60_000


def run_peer(script: str, data: Splits, **arguments: float) -> dict[str, np.ndarray]:
    """The peer is told where each cell's STA peaks, and never sees the test responses."""
    if not PYTHON.exists():
        sys.exit(f"{PYTHON} is missing. Run `make .venv-cell-peers/installed`.")
    sample = Split(*(each[:BINS_FOR_PEAKS] for each in data.train))
    arrays = {"peaks": sta_baseline.peaks(sta_baseline.sta(sample, LAGS_FOR_PEAKS))}
    arrays |= {f"{name}_frames": split.frames for name, split in data._asdict().items()}
    arrays |= {"train_responses": data.train.responses, "val_responses": data.val.responses}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        command = [PYTHON, FOLDER / "peers" / f"{script}.py", folder, json.dumps(arguments)]
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | ENVIRONMENT)
        with np.load(Path(folder, "result.npz")) as result:
            return dict(result)
