"""The arrays that `retina fields -o` saves."""

import zipfile
from collections.abc import Callable

import numpy as np

from retina_cli.core.resources import require_memory
from retina_cli.core.storage.outputs import Output
from retina_cli.ganglion.analysis.fields import DRIVES, Fields, ReceptiveField
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.filters.averages import (
    lagged,
    spike_triggered_average,
    triggered_covariance,
)
from retina_cli.ganglion.filters.excerpts import Excerpt

BINS_FOR_COVARIANCE = 200_000


def field_arrays(fields: Fields, recording: Recording) -> dict[str, np.ndarray]:
    """Those that describe a field are zero for a cell that has none."""
    lags, size = len(fields.lags_ms), int(np.prod(recording.frames.shape[1:]))
    require_memory(32 * len(fields.cells) * lags * size, "Import fewer cells, or leave -o out.")

    def stacked(pick: Callable[[ReceptiveField], np.ndarray], *shape: int) -> np.ndarray:
        rows = [pick(cell.field) if cell.field else np.zeros(shape) for cell in fields.cells]
        return np.array(rows, np.float32)

    maps = stacked(lambda field: field.map, *fields.frame_shape)
    maps = np.broadcast_to(maps, (len(maps), *recording.frames.shape[1:3]))
    colours = stacked(lambda field: field.colours, fields.channels)
    excerpt, baseline = training_excerpt(fields, recording)
    coloured = maps[..., None] * colours[:, None, None]
    return {
        "cells": np.array([cell.name for cell in fields.cells]),
        "lags_ms": fields.lags_ms,
        "sta": spike_triggered_average(excerpt, baseline),
        "stc": _covariances(excerpt.sample(BINS_FOR_COVARIANCE), coloured, baseline),
        "field": maps,
        "time_course": stacked(lambda field: field.time_course, lags),
        "colours": colours,
        "drives": DRIVES,
        "nonlinearity": stacked(lambda field: field.nonlinearity, len(DRIVES)),
    }


def training_excerpt(fields: Fields, recording: Recording) -> tuple[Excerpt, np.ndarray]:
    """The training frames at the fields' lags, and the response of each cell that is no spike."""
    training, first_lag = recording.bin_splits["train"], int(fields.lags_ms[0] > 0)
    excerpt = Excerpt.of(recording, training, len(fields.lags_ms), first_lag)
    return excerpt, measure_statistics(recording, training).baseline


def _covariances(excerpt: Excerpt, maps: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """(cells, lags, lags): of the movie through each cell's map, before spikes less at any time."""
    found = np.zeros((len(maps), excerpt.lags, excerpt.lags), np.float32)
    for cell, trace in enumerate(excerpt.project(maps)):
        rows = np.flatnonzero(~np.isnan(excerpt.responses[cell]))
        spikes = excerpt.responses[cell, rows] - np.float32(baseline[cell])
        if trace.any() and spikes.sum() > 0:
            windows = lagged((trace - trace.mean()) / trace.std(), excerpt.lags, rows)
            shift = spikes @ windows / spikes.sum() - windows.mean(axis=0)
            moments = triggered_covariance(windows, spikes) / spikes.sum()
            found[cell] = moments - np.outer(shift, shift)
    return found


def save_arrays(output: Output, stamp: str, arrays: Callable[[], dict[str, np.ndarray]]) -> None:
    with output.writing(stamp=stamp) as draft:
        with draft.path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays())
        with zipfile.ZipFile(draft.path, "a") as archive:
            archive.comment = stamp.encode()
