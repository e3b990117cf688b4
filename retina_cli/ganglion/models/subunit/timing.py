"""The subunit core's lengths in time, and what they become at another frame rate."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from retina_cli.core.settings import Positive, Settings
from retina_cli.ganglion.data.sampling import alike


class Timing(Settings):
    """Lengths are in bins of `frame_rate`."""

    frame_rate: Positive
    first_lag: int
    history: int = Field(ge=1)
    taps: int = Field(ge=1)
    """Of a subunit's filter."""
    gain_taps: int = Field(ge=1)
    dilations: tuple[int, ...]
    """Between the taps of each layer of gain control."""

    @property
    def unused(self) -> int:
        """The oldest bins of the history, which gain control's layers fall short of."""
        return self.history - self.taps - (self.gain_taps - 1) * sum(self.dilations)

    def at(self, frame_rate: float) -> Self:
        """The same lengths of time, in the bins of another rate."""
        if alike(self.frame_rate, frame_rate):
            return self
        last_edge = self._edges()[-1] * frame_rate
        taps = max(1, math.ceil(last_edge + 0.5) - self.first_lag)
        ratio = frame_rate / self.frame_rate
        dilations = tuple(max(1, round(gap * ratio)) for gap in self.dilations)
        history = taps + (self.gain_taps - 1) * sum(dilations)
        lengths = {"history": history, "taps": taps, "dilations": dilations}
        return self.model_copy(update={"frame_rate": frame_rate} | lengths)

    def resampling(self, other: "Timing") -> np.ndarray:
        """(taps, other.taps), oldest first: the share of each tap that falls in each of `other`'s.

        Rows sum to one, so a filter keeps its area, and its answer to the same movie.
        """
        ours, theirs = self._edges()[:, None], other._edges()
        theirs[[0, -1]] = -np.inf, np.inf
        covered = ((theirs - ours[:-1]) / np.diff(ours, axis=0)).clip(0, 1)
        return np.diff(covered, axis=1)[::-1, ::-1].astype(np.float32)

    def _edges(self) -> np.ndarray:
        """In seconds before the response. A tap covers the lags within half a bin of its own."""
        return (self.first_lag - 0.5 + np.arange(self.taps + 1)).clip(min=0) / self.frame_rate
