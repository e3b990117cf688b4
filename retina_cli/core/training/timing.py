"""How fast a model answers, in bulk and one item at a time."""

import time
from collections.abc import Callable

import numpy as np

from retina_cli.core.reporting.records import Record
from retina_cli.core.training.devices import synchronize

BULK_REPEATS = 3
SINGLE_REPEATS = 300
# A slow model, or a busy machine, stops early once it has made this many calls and taken this long.
ENOUGH_CALLS, ENOUGH_SECONDS = 100, 1.0


def durations(action: Callable[[], object], repeats: int, device: str = "cpu") -> np.ndarray:
    """Seconds for each of up to `repeats` calls, after one that is not timed."""
    ends = []
    for _ in range(repeats + 1):
        action()
        synchronize(device)
        ends.append(time.perf_counter())
        if len(ends) > ENOUGH_CALLS and ends[-1] - ends[0] > ENOUGH_SECONDS:
            break
    return np.diff(ends)


def time_model(
    model: Callable[[np.ndarray], object],
    bulk: np.ndarray,
    items: int,
    single: np.ndarray,
    device: str,
) -> Record:
    seconds = float(np.median(durations(lambda: model(bulk), BULK_REPEATS, device)))
    latencies = 1000 * durations(lambda: model(single), SINGLE_REPEATS, device)
    return {
        "device": device,
        "items": items,
        "seconds": seconds,
        "per_second": items / seconds,
        "median_ms": float(np.median(latencies)),
        "p99_ms": float(np.percentile(latencies, 99)),
    }
