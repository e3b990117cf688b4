"""From a picture of the screen to the phosphene that was drawn on it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageOps
from scipy import ndimage

from retina_cli.core.errors import RetinaError, reading
from retina_cli.core.reading.samples import check_size
from retina_cli.prosthesis.fitting.shapes import AREA, ELONGATION, from_moments

# Of 255. Fainter marks are the noise of a blank page, unless the picture is a mask of 0 and 1.
FAINTEST = 24
# An outline may fail to close by twice this many degrees.
GAPS_DEG = (0, 0.25, 0.5, 1)
# A part with less than this share of the ink is a slip of the finger.
SMALLEST_PART = 0.04
# A part is an outline if this share of it is empty.
HOLLOW = 0.15


class Ink(NamedTuple):
    """A filled drawing, cut down to the box that holds it."""

    mask: np.ndarray
    corner: tuple[int, int]
    """The row and column of the box's first pixel."""
    screen: tuple[int, int]
    """The whole picture's rows and columns."""

    def degrees(self, screen_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x of each column and the y of each row, about the middle of the screen."""
        rows, columns = (
            (first + np.arange(count) + 0.5) / whole - 0.5
            for first, count, whole in zip(self.corner, self.mask.shape, self.screen, strict=True)
        )
        return columns * screen_deg[0], -rows * screen_deg[1]

    def shape(self, screen_deg: np.ndarray) -> np.ndarray:
        (xs, ys), (rows, columns) = self.degrees(screen_deg), self.mask.nonzero()
        x, y = xs[columns], ys[rows]
        moments = np.array([[len(x), x.sum(), y.sum(), x @ x, y @ y, x @ y]])
        shape = from_moments(moments, screen_deg / self.screen[::-1])[0]
        ends = np.add(self.corner, self.mask.shape)
        if min(self.corner) == 0 or (ends == self.screen).any():
            shape[[AREA, ELONGATION]] = np.nan  # It may go on past the edge.
        return shape


def read_picture(path: Path) -> Image.Image:
    with reading(path, "a picture"), Image.open(path) as image:
        check_size(image.width * image.height, path)
        upright = ImageOps.exif_transpose(image)
        if upright.mode in ("1", "L") and not upright.has_transparency_data:
            return upright.convert("L")
        # Multiplied by their opacity, all transparent pixels are one colour.
        return upright.convert("RGBA").convert("RGBa")


def find_ink(picture: Image.Image, screen_deg: np.ndarray) -> Ink:
    """Ink is what differs from the colour along the picture's edges."""
    contrasts = []
    for band in picture.split():
        values = np.asarray(band)
        paper = np.median(np.r_[values[0], values[-1], values[:, 0], values[:, -1]])
        contrasts.append(ImageChops.difference(band, Image.new("L", band.size, round(paper))))
    contrast = np.max([np.asarray(each) for each in contrasts], axis=0)
    strongest = int(contrast.max())
    if strongest < FAINTEST and (strongest != 1 or np.asarray(picture.split()[0]).max() > 1):
        raise RetinaError("the picture is blank. If the patient saw nothing, leave the row out.")
    marks = _boxed(contrast > strongest / 2, (0, 0), contrast.shape)
    filled = _filled(marks.mask, screen_deg[0] / picture.width)
    parts, _ = ndimage.label(filled, np.ones((3, 3)))
    sizes = np.bincount(parts.ravel())
    kept = sizes >= min(SMALLEST_PART * filled.sum(), sizes[1:].max())
    return _boxed(filled & kept[parts], marks.corner, marks.screen)


def _boxed(mask: np.ndarray, corner: tuple[int, int], screen: tuple[int, int]) -> Ink:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    box = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Ink(box, (corner[0] + int(rows[0]), corner[1] + int(columns[0])), screen)


def _filled(marks: np.ndarray, pixel_deg: float) -> np.ndarray:
    """With the inside of every outline. Thickening the strokes closes those that have a gap."""
    margin = int(max(GAPS_DEG) / pixel_deg) + 2
    filled = np.pad(marks, margin)
    distances = ndimage.distance_transform_edt(~filled)
    for gap in GAPS_DEG:
        thick = distances <= gap / pixel_deg
        inside = ndimage.binary_fill_holes(thick) & ~thick & ~filled
        if inside.any():
            filled = filled | (ndimage.distance_transform_edt(~inside) <= gap / pixel_deg + 1)
            filled = ndimage.binary_fill_holes(filled)
    return _to_middle_of_stroke(filled, np.pad(marks, margin))[margin:-margin, margin:-margin]


def _to_middle_of_stroke(filled: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """A pen that follows a phosphene's edge puts half of its width outside."""
    parts, inside = ndimage.label(filled)[0], filled & ~marks
    hollow = np.bincount(parts.ravel(), inside.ravel()) > HOLLOW * np.bincount(parts.ravel())
    if not hollow.any():
        return filled
    outer = ndimage.distance_transform_edt(~inside) > ndimage.distance_transform_edt(filled)
    return filled & ~(hollow[parts] & outer)
