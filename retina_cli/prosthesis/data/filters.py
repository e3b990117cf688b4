"""Filters that make a photograph plainer, at the scale that an electrode array can show.

Each picture is filtered by itself, and its gain follows smoothly from its own mean and spread. So
a frame of video never depends on those before it, and a slight change to it stays slight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from retina_cli.core.errors import UsageError, unknown
from retina_cli.prosthesis.patient.placement import MICRONS_PER_DEGREE
from retina_cli.prosthesis.patient.sampling import pitch_deg

if TYPE_CHECKING:
    from retina_cli.prosthesis.patient.description import Patient

# The Gaussian's standard deviation, which makes an edge about one electrode wide.
BLUR_PER_PITCH, LEAST_BLUR_PIXELS = 0.35, 0.5
# A smaller difference of grey is not stretched all the way to white, since it may be noise.
LEAST_RANGE = 0.2
# A smaller step of grey is no edge.
LEAST_STEP = 0.02
# In standard deviations from the picture's mean: what becomes black or white.
CONTRAST_REACH, EDGE_REACH = 1.25, 2.0

Blur = tuple[float, float]
"""A Gaussian's standard deviation in pixels, down and across."""


def edges(pictures: np.ndarray, blur: Blur) -> np.ndarray:
    """The Gaussian gradient's magnitude, less what the picture has all over as texture."""
    (rows, down), (columns, across) = map(_gaussian, pictures.shape[1:], blur, strict=True)
    steps = np.hypot(down @ pictures @ columns.T, rows @ pictures @ across.T)
    mean, spread, _, most = _statistics(steps)
    high = np.minimum(mean + EDGE_REACH * spread, most)
    return _stretch(steps, np.maximum(0.75 * mean, LEAST_STEP), high)


def contrast(pictures: np.ndarray, blur: Blur) -> np.ndarray:
    """Stretches the greys that the array could show to the whole range. A blank goes dark."""
    (rows, _), (columns, _) = map(_gaussian, pictures.shape[1:], blur, strict=True)
    mean, spread, least, most = _statistics(rows @ pictures @ columns.T)
    reach = CONTRAST_REACH * spread
    return _stretch(pictures, np.maximum(mean - reach, least), np.minimum(mean + reach, most))


def invert(pictures: np.ndarray, blur: Blur) -> np.ndarray:
    return 1 - pictures


FILTERS: dict[str, Callable[[np.ndarray, Blur], np.ndarray]] = {
    "edges": edges,
    "contrast": contrast,
    "invert": invert,
}


@dataclass(frozen=True)
class Filter:
    """Some of `FILTERS` in turn, for pictures (N, H, W) in [0, 1] that lie on a patient's field.

    Example:
        >>> from retina_cli import Patient
        >>> outline = Filter.for_patient("edges", Patient.load("paper"), resolution=28)
        >>> half_white = np.tile(np.arange(28) >= 14, (1, 28, 1))
        >>> outline(half_white)[0, 0, [0, 14, 27]].tolist()
        [0.0, 1.0, 0.0]
    """

    names: tuple[str, ...]
    blur: Blur

    @classmethod
    def for_patient(
        cls, names: str | Sequence[str], patient: "Patient", resolution: int
    ) -> Self | None:
        """`names` may have commas between them. With none, there is no filter."""
        if not names:
            return None
        listed = ",".join(map(str, names)) if isinstance(names, list | tuple) else str(names)
        chosen = tuple(name.strip().lower() for name in listed.split(","))
        for name in chosen:
            if name not in FILTERS:
                raise UsageError(unknown("filter", name, FILTERS))
        # The array shows nothing finer than its pitch, or than a phosphene's spread.
        finest_deg = max(pitch_deg(patient), patient.constants.rho_um / MICRONS_PER_DEGREE)
        pixels = finest_deg / patient.layout.pixel_size_deg(resolution)
        blur = np.maximum(BLUR_PER_PITCH * pixels, LEAST_BLUR_PIXELS)
        across, down = blur.tolist()
        return cls(chosen, (down, across))

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        pictures = pictures.astype(np.float32, copy=False)
        for name in self.names:
            pictures = FILTERS[name](pictures, self.blur)
        return pictures


@lru_cache(maxsize=16)
def _gaussian(pixels: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that blur a line, and take its slope so that a step gives its own height.

    The line's ends are continued, or the picture's border would be an edge.
    """
    from scipy.ndimage import correlate1d

    offsets = np.arange(-np.ceil(4 * sigma), np.ceil(4 * sigma) + 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2)
    slope, line = offsets * bell, np.eye(pixels, dtype=np.float32)
    return (
        correlate1d(line, bell / bell.sum(), axis=0, mode="nearest"),
        correlate1d(line, slope / slope.clip(0).sum(), axis=0, mode="nearest"),
    )


def _statistics(pictures: np.ndarray) -> list[np.ndarray]:
    """Each picture's mean, standard deviation, least and most, as (N, 1, 1)."""
    flat = pictures.reshape(len(pictures), 1, -1)
    return [each[..., None] for each in (flat.mean(2), flat.std(2), flat.min(2), flat.max(2))]


def _stretch(pictures: np.ndarray, black: np.ndarray, white: np.ndarray) -> np.ndarray:
    return np.clip((pictures - black) / np.maximum(white - black, LEAST_RANGE), 0, 1)
