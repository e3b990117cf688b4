"""A patient's electrodes, cached so that most commands need not import pulse2percept."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_cli import __version__
from retina_cli.core.storage.cache import cached_file
from retina_cli.prosthesis.patient.description import Patient


@dataclass
class Layout:
    names: np.ndarray
    microns: np.ndarray
    """(electrodes, 2): x and y on the retina."""
    degrees: np.ndarray
    """(electrodes, 2): x and y in the visual field."""
    field: np.ndarray
    """xmin, xmax, ymin and ymax in degrees."""
    alive: np.ndarray

    @classmethod
    def of(cls, patient: Patient) -> "Layout":
        def write(path: Path) -> None:
            from retina_cli.prosthesis.phosphenes.axon_map.anatomy import place_electrodes

            np.savez(path, allow_pickle=False, **place_electrodes(patient))

        with np.load(
            cached_file("layouts", [__version__, patient.anatomy()], write, ".npz")
        ) as file:
            return cls(**file)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def aspect(self) -> float:
        """The field's width over its height."""
        return float((self.field[1] - self.field[0]) / (self.field[3] - self.field[2]))
