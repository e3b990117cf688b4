"""A peer's side of the folder that `benchmarks/peer_process.py` fills.

The command line is the folder, then a JSON object of arguments.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

SPLITS = ("train", "val", "test")


def load(name: str) -> np.ndarray:
    return np.load(Path(sys.argv[1], f"{name}.npy"), mmap_mode="r")


def serve(peer: Callable[..., dict[str, np.ndarray | float]]) -> None:
    np.savez(Path(sys.argv[1], "result.npz"), **peer(**json.loads(sys.argv[2])))


def correlation(predicted: np.ndarray, recorded: np.ndarray) -> float:
    """For one cell, over its known responses. It is 0 where either is flat."""
    pair = np.stack([predicted, recorded])[:, ~np.isnan(recorded)]
    return float(np.corrcoef(pair)[0, 1]) if pair.size and np.ptp(pair, axis=1).all() else 0.0
