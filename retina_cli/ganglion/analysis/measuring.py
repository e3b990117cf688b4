"""Each cell's receptive field, from a recording alone, and the test of whether it has one."""

from collections.abc import Callable

import numpy as np

from retina_cli.ganglion.analysis.describing import describe
from retina_cli.ganglion.analysis.fields import Cell, Fields
from retina_cli.ganglion.data.faults import check_usable
from retina_cli.ganglion.data.missing import correlations
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.filters.cells import LinearCell, LinearFit, fit_cells
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.significance import LEVEL, shift_test

# Nonlinearities and significance are measured on samples of this many bins.
SAMPLED_BINS = 20_000


def recording_fields(recording: Recording) -> Fields:
    """From the spike-triggered average and covariance, corrected for the movie's correlations."""
    check_usable(recording, 0)
    # One product of a map and a time course is described, but colours may differ in their timing.
    training, rank = recording.bin_splits["train"], 2 if recording.frames.shape[3:] else 1
    fit = fit_cells(recording, training, rank=rank, bins_for_links=SAMPLED_BINS)
    return fields_of(fit, recording, 0, fit.predictions)


def fields_of(
    fit: LinearFit, recording: Recording, first_lag: int, predict: Callable[[Excerpt], np.ndarray]
) -> Fields:
    """Only a cell whose held-out responses go with `predict`'s gets its field."""
    splits = recording.bin_splits
    validation, test = (
        Excerpt.of(recording, splits[name], fit.lags, first_lag, SAMPLED_BINS // share)
        for name, share in (("val", 1), ("test", 4))
    )
    held_out = [each for each in (validation, test) if each.pieces]
    predicted = np.hstack(list(map(predict, held_out)))
    recorded = np.hstack([each.responses for each in held_out])
    recorded[np.isnan(predicted)] = np.nan
    lags_ms = 1000 * (first_lag + np.arange(fit.lags)) / recording.bin_rate

    def cell(name: str, own: LinearCell, ours: np.ndarray, theirs: np.ndarray) -> Cell:
        p = shift_test(ours, theirs, fit.lags)
        r = correlations(ours[: validation.bins, None], theirs[: validation.bins, None]).item()
        has_field = p <= LEVEL and own.filter.maps.any() and own.filter.courses.any()
        return Cell(
            name, p, None if np.isnan(r) else r, describe(own, lags_ms) if has_field else None
        )

    height, width, channels = validation.frame_shape
    cells = list(map(cell, recording.cells, fit.cells, predicted, recorded))
    label = recording.response_label
    return Fields(cells, lags_ms, (height, width), channels, recording.facts.pixel_um, label)
