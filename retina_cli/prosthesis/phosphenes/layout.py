"""All that a phosphene model needs to know of an implant: where its electrodes lie."""

import hashlib
from dataclasses import dataclass

import numpy as np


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

    def __len__(self) -> int:
        return len(self.names)

    @property
    def aspect(self) -> float:
        """The field's width over its height."""
        return float((self.field[1] - self.field[0]) / (self.field[3] - self.field[2]))

    @property
    def digest(self) -> str:
        """A name for all that a percept depends on."""
        parts = (self.microns, self.field, self.alive)
        return self.eye + hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
