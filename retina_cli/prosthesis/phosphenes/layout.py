"""All that a phosphene model needs to know of an implant: where its electrodes lie."""

import hashlib
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

Degrees = Annotated[float, Field(ge=-90, le=90)]


@dataclass(frozen=True)
class Layout:
    eye: str
    names: np.ndarray
    microns: np.ndarray
    """(electrodes, 2): x and y on the retina."""
    degrees: np.ndarray
    """(electrodes, 2): x and y in the visual field."""
    field: np.ndarray
    """The part of the visual field that is simulated: xmin, xmax, ymin and ymax in degrees."""
    alive: np.ndarray
    hole: np.ndarray | None = None
    """A rectangle within `field`, in the same form, whose pixels a model may leave dark."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def sides_deg(self) -> np.ndarray:
        """The field's width and height."""
        return self.field[1::2] - self.field[::2]

    @property
    def aspect(self) -> float:
        """The field's width over its height."""
        return float(np.divide(*self.sides_deg))

    def pixel_size_deg(self, resolution: int) -> np.ndarray:
        """A pixel's width and height. The outer pixels' centres lie on the field's edges."""
        return self.sides_deg / (resolution - 1)

    def pixel_degrees(self, resolution: int) -> tuple[np.ndarray, np.ndarray]:
        """The x and the y of each pixel's centre, as (H, W) with row 0 at the top."""
        xmin, xmax, ymin, ymax = self.field
        x, y = np.meshgrid(np.linspace(xmin, xmax, resolution), np.linspace(ymax, ymin, resolution))
        return x, y

    def needed(self, resolution: int) -> np.ndarray:
        """(pixels,): whether each lies outside the hole."""
        if self.hole is None:
            return np.ones(resolution**2, bool)
        (x, y), (xmin, xmax, ymin, ymax) = self.pixel_degrees(resolution), self.hole
        return ((x < xmin) | (x > xmax) | (y < ymin) | (y > ymax)).ravel()

    @property
    def digest(self) -> str:
        """A name for all that a percept depends on."""
        parts = [self.microns, self.field, self.alive, *([] if self.hole is None else [self.hole])]
        return self.eye + hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
