"""What is known of each cell's receptive field, whether from a recording or from a model of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from retina_cli.core.reporting.records import Record
from retina_cli.ganglion.filters.places import size_of

Polarity = Literal["ON", "OFF", "ON-OFF"]
# The nonlinearity is read at these drives, in standard deviations of the filtered movie.
DRIVES = np.linspace(-2.5, 2.5, 11)


@dataclass
class ReceptiveField:
    """One cell's linear filter, as a map times a time course times a weight for each colour."""

    polarity: Polarity
    map: np.ndarray
    """(H, W), peaking at 1."""
    time_course: np.ndarray
    """(lags,), of unit length. Positive means that light excites."""
    colours: np.ndarray
    """(channels,): the centre's weight for each, with 1 for the strongest. Grey has one."""
    centre: np.ndarray
    """The row and column of the Gaussian that fits the map's centre."""
    covariance: np.ndarray
    """(2, 2): that Gaussian's, in pixels. It is zero along a side that is one pixel long."""
    surround: float | None
    """The surround's total weight over the centre's. Full-field frames show none."""
    peak_ms: float
    """When the first large lobe of the time course peaks."""
    nonlinearity: np.ndarray
    """The mean response at each of `DRIVES`, in the recording's units."""
    opponent: bool = False
    """Whether one colour opposes another, in the centre or from the surround."""

    @property
    def sigma_pixels(self) -> float | None:
        """The geometric mean over the sides that have more than one pixel."""
        return size_of(self.covariance) if np.diag(self.covariance).any() else None


@dataclass
class Cell:
    name: str
    p: float
    """How likely shifted responses are to match the prediction as well as the real ones do."""
    r: float | None
    """The correlation of prediction and response on the validation split."""
    field: ReceptiveField | None
    """None unless the cell answers the movie."""


@dataclass
class Fields:
    """The cells of one recording."""

    cells: list[Cell]
    lags_ms: np.ndarray
    """From each frame of a time course to the response."""
    frame_shape: tuple[int, int]
    """That of the maps. A side along which the movie never varies counts as one pixel."""
    channels: int
    pixel_um: float | None
    response_label: str

    def describe(self, cell: Cell) -> Record:
        """A cell with no field has the same keys, and None for all that describes one."""
        field = cell.field
        sigma = field and field.sigma_pixels
        record: Record = {
            "cell": cell.name,
            "polarity": field and field.polarity,
            "row": float(field.centre[0]) if field and self.frame_shape[0] > 1 else None,
            "column": float(field.centre[1]) if field and self.frame_shape[1] > 1 else None,
            "sigma_pixels": sigma,
        }
        if self.pixel_um:
            record["sigma_um"] = sigma and sigma * self.pixel_um
        record |= {"surround": field and field.surround, "peak_ms": field and field.peak_ms}
        if self.channels > 1:
            for channel in range(self.channels):
                record[f"weight_{channel}"] = field and float(field.colours[channel])
            record["opponent"] = field and field.opponent
        return record | {"r": cell.r, "p": cell.p}
