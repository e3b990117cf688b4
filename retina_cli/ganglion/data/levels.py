"""Which pixel values are black and white. It is settled once for a movie, and then stored."""

from typing import NamedTuple

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError


class Levels(NamedTuple):
    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:g} to {self.white:g}"

    def tolerated(self) -> tuple[float, float]:
        """The lowest and highest pixel on this scale. Noise overshoots its nominal contrast."""
        room = (self.white - self.black) * (1 if self.black < 0 else 0.5)
        return self.black - room, self.white + room

    def holds(self, low: float, high: float) -> bool:
        lowest, highest = self.tolerated()
        return lowest <= low and high <= highest

    def onto(self, other: "Levels") -> tuple[float, float]:
        """The gain and the offset that turn these pixels into those."""
        gain = (other.white - other.black) / (self.white - self.black)
        return gain, other.black - gain * self.black


UNIT, CONTRAST = Levels(0.0, 1.0), Levels(-1.0, 1.0)
EIGHT_BITS, TWELVE_BITS, SIXTEEN_BITS = (Levels(0.0, 2.0**bits - 1) for bits in (8, 12, 16))
SAY_SO = "Say what black and white are: --black and --white, or black= and white= in Python."


def given_levels(black: float | None, white: float | None) -> Levels | None:
    if black is None and white is None:
        return None
    if black is None or white is None or not -np.inf < black < white < np.inf:
        raise UsageError("--black and --white go together, and black must be the lower.")
    return Levels(float(black), float(white))


def usual_levels(dtype: np.dtype, low: float, high: float, mean: float | None) -> Levels:
    """For a whole movie that declares none: the narrowest of the usual scales that holds it."""
    for scale in (UNIT, EIGHT_BITS) if dtype.kind == "f" else ():
        # Noise about mid-grey, whose tails were not clipped.
        grey = ((low + high) / 2 if mean is None else mean) / scale.white
        if 0.3 < grey < 0.7 and scale.holds(low, high):
            return scale
    if low < 0:
        return CONTRAST if max(-low, high) <= 1 else Levels(-max(-low, high), max(-low, high))
    if high <= 1:
        return UNIT
    if dtype == np.uint16:
        return next(each for each in (EIGHT_BITS, TWELVE_BITS, SIXTEEN_BITS) if high <= each.white)
    if dtype == np.uint8 or 127 < high <= 255 or (dtype.kind in "iu" and high <= 255):
        return EIGHT_BITS
    return Levels(0.0, high)


class Extent(NamedTuple):
    """What is known of pixels that are about to meet a model."""

    dtype: np.dtype
    low: float
    high: float
    mean: float | None = None
    """Of a whole movie. A single frame of a stream has none."""


def levels_for_model(pixels: Extent, trained: Levels, trained_type: str) -> Levels:
    """The levels of pixels that declare none, as their type and the model's own movie tell.

    Where those leave two readings, the pixels are refused.
    """
    dtype, low, high, mean = pixels
    usual, trained_on_floats = usual_levels(*pixels), np.dtype(trained_type).kind == "f"
    # Pixels that use a sliver of the model's range may be dark, or on a narrower scale.
    sliver = trained.white > (20 if trained.black < 0 else 2) and (
        0 < max(-low, high) <= 1 or (low < 0 <= trained.black and high < 0.1 * trained.white)
    )
    if dtype.kind == "b":
        return UNIT
    if dtype.kind == "f":
        if not trained_on_floats and usual in (UNIT, CONTRAST):
            return usual
        never_dark = usual == UNIT and trained.black < 0 and (mean or 0) > 0.25
        centred = usual.black < 0 <= trained.black and high < 2 * -low
        # A single dim frame may be part of a fade.
        too_dim = sliver and (mean is not None or low < 0)
        if trained.holds(low, high) and not (too_dim or never_dark or centred):
            return trained
        if trained.white <= 1 and usual == EIGHT_BITS:
            return usual
    elif dtype.name == trained_type and (trained.white > 1 or trained.holds(low, high)):
        if trained.holds(low, high) and not (sliver and mean is not None):
            return trained
    elif low < 0:
        if trained.black < 0 and trained.holds(low, high) and not sliver:
            return trained
    elif usual == UNIT:
        if high == 0:
            return EIGHT_BITS  # Black, on any scale.
        if trained.white <= 1:
            return usual
    elif usual in (EIGHT_BITS, SIXTEEN_BITS):
        return usual
    raise RetinaError(
        f"These {dtype.name} pixels run from {low:g} to {high:g}, and the model learned from "
        f"{trained_type} pixels of {trained}. {SAY_SO}"
    )
