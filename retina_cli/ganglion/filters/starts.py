"""A first filter for a cell, from its spike-triggered average or covariance at one place."""

import numpy as np

from retina_cli.ganglion.filters.averages import lagged, triggered_covariance
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.links import Link, standardised
from retina_cli.ganglion.filters.locating import Match, bumps, whitening
from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.filters.priors import SpatialBasis

# The average is the usual start. The covariance must gain this much more log-likelihood.
LEAD = 4


def start_at(excerpt: Excerpt, place: Place) -> Match:
    """For an excerpt of one cell. The covariance finds a cell that answers both signs."""
    shape, basis = excerpt.frame_shape, bumps(excerpt.lags)
    rows = np.flatnonzero(~np.isnan(excerpt.responses[0]))
    responses = excerpt.responses[0, rows]
    centre = SpatialBasis(place, shape).project_centre
    traces = np.concatenate([centre(frames, excerpt.grey) for frames in excerpt.frames()])
    windows = np.hstack([lagged(each, excerpt.lags, rows) @ basis for each in traces.T])
    windows -= windows.mean(axis=0)
    white = whitening((windows.T @ windows).astype(np.float64))
    windows = windows @ white

    def merit(direction: np.ndarray) -> float:
        drive = standardised(windows @ direction)[0]
        misfit = np.var(responses - Link.fit(drive, responses)(drive))
        return -len(rows) / 2 * np.log(misfit + 1e-12)

    average = (responses - responses.mean()) @ windows
    widest = np.linalg.eigh(triggered_covariance(windows, responses))[1][:, -1]
    best = widest if merit(widest) > merit(average) + LEAD else average
    colours, _, courses = np.linalg.svd((white @ best).reshape(shape[2], -1))
    return Match(place, basis @ courses[0], colours[:, 0])
