"""What is estimated from each recording before a model is built: its history and rough fields."""

from collections.abc import Callable, Sequence

from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.splits import Ranges
from retina_cli.ganglion.data.sta import RoughFields, find_fields
from retina_cli.ganglion.models.base import CellArchitecture, CellOptions
from retina_cli.ganglion.models.readout import DEFAULT_HISTORY, MAX_HISTORY, Session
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


def choose_history(recording: Recording, training: Ranges) -> int:
    """For a session whose history neither the user nor an earlier core has set."""
    return nominal_history(recording, training)


def estimate(
    recordings: Sequence[Recording], options: CellOptions, lay_out: LayOut
) -> tuple[CellArchitecture, list[RoughFields]]:
    """A local model's architecture, and the rough fields that place and start its cells."""
    data = [(recording, training_ranges(recording, options)) for recording in recordings]
    sessions = [
        session_of(recording, options, options.history or choose_history(recording, ranges))
        for recording, ranges in data
    ]
    draft = lay_out(sessions)
    fields = [
        find_fields(recording, ranges, draft.filter_length(session), session.first_lag)
        for (recording, ranges), session in zip(data, draft.sessions, strict=True)
    ]
    return lay_out(list(map(_placed, sessions, fields))), fields


def _placed(session: Session, fields: RoughFields) -> Session:
    places = {"centres": fields.centres.tolist(), "sizes": fields.sizes.tolist()}
    return Session.parse(session.model_dump() | places)
