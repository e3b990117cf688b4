"""Each cell's receptive field from a recording alone, and the test of whether it has one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from retina_cli.core.errors import listing
from retina_cli.core.reporting.progress import log
from retina_cli.ganglion.analysis.describing import describe
from retina_cli.ganglion.analysis.fields import Cell, Fields
from retina_cli.ganglion.data.faults import check_usable
from retina_cli.ganglion.data.missing import correlations
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.filters.cells import LinearFit, fit_cells, with_links
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.fitting import fit_filters
from retina_cli.ganglion.filters.patterns import shows_moving_shapes
from retina_cli.ganglion.filters.significance import LEVEL, shift_test

# Nonlinearities and significance are measured on samples of this many bins.
SAMPLED_BINS = 20_000
# A second part lets the surround, or a colour, have its own timing.
RANK = 2
# A cell was lost, or found late, if it is active in one split this many times as often as in
# another. With this many active bins it gets a split of its own, which holds out this share.
UNEVEN, FEWEST_ACTIVE, OWN_HELD_OUT = 10, 50, 0.25
MOVING_SHAPES = (
    "In {}, a shape moves over a blank screen. That cannot tell a late ON cell from an early OFF "
    "one, or a large field from a slow one, so no field is given. Show noise or natural scenes."
)


def recording_fields(recording: Recording) -> Fields:
    """From the spike-triggered average and covariance, corrected for the movie's correlations."""
    check_usable(recording)
    training = recording.bin_splits["train"]
    fit = fit_cells(recording, training, rank=RANK, bins_for_links=SAMPLED_BINS)
    sample = Excerpt.of(recording, training, fit.lags, most_bins=SAMPLED_BINS)
    return fields_of(fit, recording, sample, fit.predictions)


def fields_of(
    fit: LinearFit,
    recording: Recording,
    training: Excerpt,
    predict: Callable[[Excerpt], np.ndarray],
) -> Fields:
    """Only a cell whose held-out responses go with `predict`'s gets its field.

    `training` is a sample of that split, at the lags of the fit.
    """
    first_lag = training.first_lag
    validation, test = (
        Excerpt.of(recording, recording.bin_splits[name], fit.lags, first_lag, SAMPLED_BINS // part)
        for name, part in (("val", 1), ("test", 4))
    )
    held_out = [each for each in (validation, test) if each.pieces]
    predicted = np.hstack(list(map(predict, held_out)))
    recorded = np.hstack([each.responses for each in held_out])
    lags_ms = 1000 * (first_lag + np.arange(fit.lags)) / recording.bin_rate
    cells = _tested(recording.cells, predicted, recorded, validation.bins, fit.lags)
    if shows_moving_shapes(recording.frames, training.checks):
        log(MOVING_SHAPES.format(recording.name))
    else:
        _add_fields(cells, fit, training, lags_ms)
        active = np.array([(np.nan_to_num(y) != 0).mean(1) for y in (training.responses, recorded)])
        uneven = np.flatnonzero(active.max(axis=0) > UNEVEN * active.min(axis=0))
        if lost := [at for at in uneven.tolist() if cells[at].p > LEVEL]:
            ranges = sorted(recording.bin_splits["train"] + recording.bin_splits["val"])
            whole = Excerpt.of(recording, ranges, fit.lags, first_lag)
            _measure_while_active(cells, lost, fit, whole, lags_ms)
    checks, pixel_um = training.checks, recording.facts.pixel_um
    height, width = np.where(np.greater(checks.shape, 1), checks.frame, 1).tolist()
    channels = training.frame_shape[2]
    return Fields(cells, lags_ms, (height, width), channels, pixel_um, recording.response_label)


def _tested(
    names: list[str], predicted: np.ndarray, recorded: np.ndarray, validation: int, lags: int
) -> list[Cell]:
    """The first `validation` bins give r, and all of them p."""
    cells = []
    for name, ours, theirs in zip(names, predicted, recorded, strict=True):
        theirs = np.where(np.isnan(ours), np.nan, theirs)
        r = correlations(ours[:validation, None], theirs[:validation, None]).item()
        cells.append(Cell(name, shift_test(ours, theirs, lags), None if np.isnan(r) else r, None))
    return cells


def _add_fields(cells: list[Cell], fit: LinearFit, training: Excerpt, lags_ms: np.ndarray) -> None:
    filters = [cell.filter for cell in fit.cells]
    real = [
        at
        for at, f in enumerate(filters)
        if cells[at].p <= LEVEL and f.maps.any() and f.courses.any()
    ]
    fields = describe([fit.cells[at] for at in real], training.of_cells(real), lags_ms)
    for at, field in zip(real, fields, strict=True):
        cells[at].field = field


def _measure_while_active(
    cells: list[Cell], lost: list[int], fit: LinearFit, whole: Excerpt, lags_ms: np.ndarray
) -> None:
    """Fit and test these cells again, on the part of the recording in which each was there."""
    activity = {at: np.flatnonzero(np.nan_to_num(whole.responses[at])) for at in lost}
    if not (lost := [at for at in lost if len(activity[at]) >= FEWEST_ACTIVE]):
        return
    names = [cells[at].name for at in lost]
    log(f"Active in only a part of the recording, and measured on that: {listing(names, 8)}")
    fitted, held_out = np.full((2, len(lost), whole.bins), np.nan, np.float32)
    for row, at in enumerate(lost):
        first, cut, last = np.quantile(activity[at], [0, 1 - OWN_HELD_OUT, 1]).astype(int)
        fitted[row, first:cut] = whole.responses[at, first:cut]
        held_out[row, cut:last] = whole.responses[at, cut:last]
    training = replace(whole, responses=fitted)
    decays = np.array([fit.cells[at].decay for at in lost])
    own = with_links(training, fit_filters(training.without_decay(decays), RANK), decays)
    found = _tested(names, own.predictions(whole), held_out, whole.bins, fit.lags)
    _add_fields(found, own, training, lags_ms)
    for at, cell in zip(lost, found, strict=True):
        cells[at] = cell
