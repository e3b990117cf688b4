"""What is estimated from each recording before a model is built: a linear fit of its cells."""

from collections.abc import Callable, Sequence

from retina_cli.core.reporting.progress import log
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.filters.cells import LinearFit, fit_cells
from retina_cli.ganglion.filters.links import KNOT_SPACING, KNOTS
from retina_cli.ganglion.models.base import CellArchitecture, CellOptions
from retina_cli.ganglion.models.readout import DEFAULT_HISTORY, MAX_HISTORY, LinearShape, Session
from retina_cli.ganglion.training.sessions import session_of, training_ranges

LayOut = Callable[[list[Session]], CellArchitecture]
"""The architecture for these sessions. Their histories may change in it, to follow a core's."""


def usual_history(recording: Recording) -> int:
    """A length of time, which finer bins must not shorten."""
    return min(DEFAULT_HISTORY * recording.bins_per_frame, MAX_HISTORY)


def nominal_history(recording: Recording, training: Ranges) -> int:
    """The usual one, within half of each split's longest trial. It reads no data, for a plan."""
    splits = (recording.bin_splits | {"train": training}).values()
    room = min(max(stop - start for start, stop in ranges) for ranges in splits if ranges)
    return max(1, min(usual_history(recording), room // 2))


def estimate(
    recordings: Sequence[Recording], options: CellOptions, lay_out: LayOut
) -> tuple[CellArchitecture, list[LinearFit]] | None:
    """The architecture, and the fits that place and start its cells. None if it needs no fit."""
    if (linear_options := options.linear_options()) is None:
        return None
    fits, sessions = [], []
    for recording in recordings:
        training = training_ranges(recording, options)
        fits.append(fit := fit_cells(recording, training, **linear_options))
        history = options.history or options.history_for(fit, recording.bin_rate)
        sessions.append(_placed(session_of(recording, options, history), fit))
    architecture = lay_out(sessions)
    for recording, session in zip(recordings, architecture.sessions, strict=True):
        seconds = session.history / session.frame_rate
        log(f"{recording.name} gets a history of {session.history} bins, which is {seconds:.3g} s")
    return architecture, fits


def _placed(session: Session, fit: LinearFit) -> Session:
    filters = [cell.filter for cell in fit.cells]
    places = {
        "centres": [each.centre for each in filters],
        "sizes": fit.sizes,
        "typical_lags": fit.typical_lags,
        "decay_bins": fit.decay_bins,
        "linear": LinearShape(
            lags=fit.lags,
            reaches=[each.reach for each in filters],
            rank=max(len(each.maps) for each in filters),
            knots=len(KNOTS),
            knot_spacing=KNOT_SPACING,
        ),
    }
    return Session.parse(session.model_dump() | places)
