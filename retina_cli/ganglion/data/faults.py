"""What makes a recording unfit for a model, though it can be stored and looked at."""

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.data.alignment import USUAL_LATENCY, latest_lag
from retina_cli.ganglion.data.recordings import Recording

SLIPS = {
    "end": ("the end", "A frame or a trigger was lost, or the frame rate is not exact."),
    "test": ("the test clip", "Check its times."),
}


def misalignments(recording: Recording) -> list[str]:
    """A sentence or two for each."""
    lag, rate, found = recording.facts.lag_s, recording.frame_rate, []
    latest = latest_lag(recording.units, rate, recording.facts.duration_s)
    if lag is not None and not 0 <= lag <= latest:
        found.append(
            f"the responses follow the movie only at a shift of {lag:+.3g} s ({lag * rate:+.0f} "
            f"frames). Change --clock-offset by about {USUAL_LATENCY - lag:+.3g}."
        )
    for part, slip in recording.facts.slips_s.items():
        where, advice = SLIPS[part]
        found.append(
            f"against the start, the responses of {where} are shifted by {slip:+.3g} s "
            f"({slip * rate:+.0f} frames). {advice}"
        )
    return found


def check_usable(recording: Recording) -> None:
    if found := misalignments(recording):
        raise RetinaError(
            f"In {recording.path}, {found[0]} Then import it again or, if it is right as it is, "
            "do so with --trust-clocks."
        )
