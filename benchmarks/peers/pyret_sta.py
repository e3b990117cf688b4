"""pyret's spike-triggered average of each cell, with the movie in memory as float32."""

import time

import numpy as np
from exchange import load, serve
from pyret.filtertools import sta


def averages(lags: int) -> dict[str, float]:
    movie, counts = load("train_frames").astype(np.float32), np.nan_to_num(load("train_responses"))
    edges = np.arange(len(movie) + 1.0)
    trains = [np.repeat(edges[:-1] + 0.5, cell.round().astype(int)) for cell in counts.T]
    start = time.perf_counter()
    for spikes in trains:
        # The one sample "after" a spike is the frame in which it fell.
        sta(edges, movie, spikes, lags - 1, 1)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    serve(averages)
