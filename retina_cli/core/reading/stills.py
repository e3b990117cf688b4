"""PNG, JPEG, GIF and the other formats of Pillow."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageSequence, UnidentifiedImageError

from retina_cli.core.errors import Damaged, reading
from retina_cli.core.reading.samples import MASK, Picture, check_size, over_black

# Their 0 and 1 are the noise of a dark picture, never a mask.
LOSSY = {"JPEG", "MPO", "AVIF"}
# Players show a frame for this long if its own delay is zero.
DEFAULT_MILLISECONDS = 100


def read_stills(path: Path, least_rows: int | None = None) -> Iterator[Picture]:
    """Each frame. With `least_rows`, a JPEG may come smaller and grey, which is far cheaper."""
    with reading(path, "a picture"), _open(path) as image:
        check_size(image.width * image.height, path)
        if least_rows:
            image.draft("L", (2 * least_rows, 2 * least_rows))
        # A phone's JPEG may carry a depth map or a thumbnail as further frames.
        animated = image.format != "MPO" and getattr(image, "is_animated", False)
        # An animated PNG may start with a poster that is no part of the animation.
        first = int(animated and image.info.get("default_image", False))
        for page in islice(ImageSequence.Iterator(image), first, None if animated else 1):
            if not animated and _is_deep_colour_png(image):
                values = _deep_colour_png(path)
            else:
                values = _values(ImageOps.exif_transpose(page))
            white = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
            ranges = ((0, white),) if image.format in LOSSY or white == 1 else (MASK, (0, white))
            seconds = (page.info.get("duration") or DEFAULT_MILLISECONDS) / 1000
            yield Picture(values, ranges, seconds if animated else None)


def _open(path: Path) -> ImageFile.ImageFile:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(path)
    except UnidentifiedImageError:
        raise Damaged(f"Cannot read {path} as a picture. It is damaged, or is none.") from None


def _values(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        values = np.asarray(image).clip(0, 65535).astype(np.uint16)
        return values * (values != image.info.get("transparency", 0))
    if image.has_transparency_data:
        return over_black(np.asarray(image.convert("RGBA")), 255)
    return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))


def _is_deep_colour_png(image: ImageFile.ImageFile) -> bool:
    return image.format == "PNG" and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B")


def _deep_colour_png(path: Path) -> np.ndarray:
    """Pillow would drop the lower 8 of its 16 bits."""
    from imagecodecs import png_decode

    values = png_decode(path.read_bytes())
    return values if values.shape[2] == 3 else over_black(values, 65535)
