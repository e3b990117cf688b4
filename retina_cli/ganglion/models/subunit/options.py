"""The subunit model's options, and the sizes that follow from them and from the recording."""

from collections.abc import Collection
from statistics import median
from typing import TYPE_CHECKING, Self

from pydantic import Field

from retina_cli.core.settings import NotNegative, Positive
from retina_cli.core.training.loop import BatchSize, Epochs
from retina_cli.ganglion.data.windows import MAX_HISTORY
from retina_cli.ganglion.models.base import CellArchitecture, LocalOptions, RunLength
from retina_cli.ganglion.models.readout import Session
from retina_cli.ganglion.models.subunit.timing import Timing

if TYPE_CHECKING:
    from retina_cli.ganglion.filters.cells import LinearFit

# A subunit's filter lasts as long as a typical cell's. It gets at most this share of the history,
# so that some is left for gain control.
FILTER_SHARE = 0.75
# Gain control looks this far back beyond the filter, and at least this many bins.
MEMORY_SECONDS, SHORTEST_MEMORY = 0.8, 3
# A typical receptive field's standard deviation, in steps of the grid.
FIELD_IN_STEPS = 1.8
# A filter of fewer pixels along its side has no room for a surround.
SMALLEST_KERNEL = 5
# A cell reads as far as one of up to this many times the typical size would.
LARGEST_FIELD = 2
# Each of gain control's three convolutions looks at no more than this many frames.
MOST_GAIN_TAPS = 4
# With fewer training responses than this, over all cells, the learning rate falls as this power of
# their number. Small steps keep the weights near their start, which few responses cannot better.
AMPLE_FOR_RATE, RATE_POWER = 300_000, 0.4
# With fewer than this, the prior grows as the square root, up to this many times.
AMPLE_FOR_PRIOR, STRONGEST_PRIOR = 3_000_000, 4


class SubunitArchitecture(CellArchitecture):
    typical_size: Positive
    """The median receptive field's, in pixels. No cell is taken to be smaller."""
    largest_size: Positive
    stride: int = Field(ge=1)
    """Pixels between neighbouring subunits."""
    kernel: int = Field(ge=1)
    """Pixels along the side of a subunit's filter."""
    local_gains: bool = True
    """Whether each subunit has a gain of its own."""
    timing: Timing
    """At the core's own frame rate."""
    resting_activity: float = 0.35
    """Near the mean of a rectified unit Gaussian. Taking it off centres the pooled activity."""
    highest_rate: Positive = 50.0
    """Where a cell's output saturates at the start of training, in multiples of its mean rate."""
    half_saturation: float = 4.6
    """The drive that gives half of that. No drive then gives half of the mean rate."""

    def on_core_of(self, parent: CellArchitecture) -> Self:
        return super().on_core_of(parent).with_core_histories()

    def with_core_histories(self) -> Self:
        """Each session's history holds the core's at its own rate, and its linear fit's."""

        def history(session: Session) -> int:
            lags = session.linear.lags if session.linear else 0
            return max(self.timing.at(session.frame_rate).history, lags) + session.decay_bins

        sessions = [each.model_copy(update={"history": history(each)}) for each in self.sessions]
        return self.model_copy(update={"sessions": sessions})


class SubunitOptions(LocalOptions):
    epochs: Epochs = 8
    batch_size: BatchSize = 480
    run: RunLength = 120
    lr: Positive = 0.024
    max_gradient_norm: Positive | None = 2.0
    channels: int = Field(16, ge=16, le=256, multiple_of=16)
    """Kinds of subunit."""
    rank: int = Field(1, ge=1, le=8)
    """How many products of a map and a time course make up each channel's filter."""
    maps: int = Field(3, ge=1, le=16)
    """Pooling maps for each cell."""
    features: int = Field(8, ge=1, le=256)
    """What each cell mixes its pooled channels into."""
    hidden: int = Field(24, ge=1, le=256)
    """The width of gain control."""
    reach: Positive = 3.5
    """A map's radius, in units of the receptive field's size."""
    prior: NotNegative = 32.0
    """The penalty's weight, against the log-likelihood of all training spikes."""

    def given(self, names: Collection[str], responses: int) -> Self:
        scarcity = {
            "lr": self.lr * min(1, responses / AMPLE_FOR_RATE) ** RATE_POWER,
            "prior": self.prior * min(max(1, AMPLE_FOR_PRIOR / responses) ** 0.5, STRONGEST_PRIOR),
        }
        unset = {name: float(f"{scarcity[name]:.2g}") for name in scarcity.keys() - set(names)}
        return self.model_copy(update=unset)

    def history_for(self, fit: "LinearFit", frame_rate: float) -> int:
        wanted = fit.typical_lags + max(SHORTEST_MEMORY, round(MEMORY_SECONDS * frame_rate))
        return max(wanted, fit.lags) + fit.decay_bins

    def architecture(self, sessions: list[Session], seed: int) -> SubunitArchitecture:
        typical = median([size for session in sessions for size in session.sizes] or [1.0])
        stride = max(1, round(typical / FIELD_IN_STEPS))
        return SubunitArchitecture(
            sessions=sessions,
            typical_size=typical,
            largest_size=LARGEST_FIELD * typical,
            stride=stride,
            kernel=max(3 * stride, SMALLEST_KERNEL),  # It covers the neighbours on each side.
            timing=self._timing(sessions),
        ).with_core_histories()

    def _timing(self, sessions: list[Session]) -> Timing:
        """The core has the finest bins of any session, and the longest history in time."""
        rate = max(session.frame_rate for session in sessions)
        own = [(each.history - each.decay_bins, rate / each.frame_rate) for each in sessions]
        history = max(round(bins * ratio) for bins, ratio in own)
        rooms = [(each.room - each.decay_bins) * rate / each.frame_rate for each in sessions]
        history = min(history, self.history or max(1, int(min(MAX_HISTORY, *rooms))))
        lasting = max((each.typical_lags or history) * rate / each.frame_rate for each in sessions)
        taps = max(1, round(min(lasting, FILTER_SHARE * history)))
        # Three layers, with gaps of 1, a third and two thirds, span the rest of the history.
        memory = history - taps
        gaps = min(MOST_GAIN_TAPS - 1, memory // 3)
        room = memory // gaps - 1 if gaps else 2
        return Timing(
            frame_rate=rate,
            first_lag=self.first_lag,
            history=history,
            taps=taps,
            gain_taps=gaps + 1,
            dilations=(1, max(1, room // 3), room - max(1, room // 3)),
        )
