"""A first filter for a cell, from its spike-triggered average or covariance at a few places."""

import numpy as np

from retina_cli.ganglion.filters.averages import lagged, triggered_covariance
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.links import Link, standardised
from retina_cli.ganglion.filters.locating import Match, bumps, whitening
from retina_cli.ganglion.filters.places import Place

# The average at the first place is the usual start. Another must gain this much log-likelihood.
LEAD = 4


def best_start(excerpt: Excerpt, places: list[Place]) -> Match:
    """For an excerpt of one cell. The covariance finds a cell that answers both signs."""
    shape, basis = excerpt.frame_shape, bumps(excerpt.lags)
    rows = np.flatnonzero(~np.isnan(excerpt.responses[0]))
    responses = excerpt.responses[0, rows]
    maps = [place.image(shape)[..., None] * one for place in places for one in np.eye(shape[2])]
    traces = excerpt.project(np.stack(maps)).reshape(len(places), shape[2], -1)
    starts: list[Match] = []
    merits = []
    for place, by_channel in zip(places, traces, strict=True):
        windows = np.hstack([lagged(trace, excerpt.lags, rows) @ basis for trace in by_channel])
        windows -= windows.mean(axis=0)
        white = whitening((windows.T @ windows).astype(np.float64))
        windows = windows @ white
        average = (responses - responses.mean()) @ windows
        widest = np.linalg.eigh(triggered_covariance(windows, responses))[1][:, -1]
        for direction in (average, widest):
            drive = standardised(windows @ direction)[0]
            misfit = np.var(responses - Link.fit(drive, responses)(drive)) + 1e-12
            colours, _, courses = np.linalg.svd((white @ direction).reshape(shape[2], -1))
            merits.append(-len(rows) / 2 * np.log(misfit) - LEAD * bool(starts))
            starts.append(Match(place, basis @ courses[0], colours[:, 0]))
    return starts[np.argmax(merits)]
