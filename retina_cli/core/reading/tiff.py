"""The pages of a TIFF file, by the tags of TIFF 6.0."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from retina_cli.core.errors import Damaged, RetinaError, reading
from retina_cli.core.reading.samples import MASK, Levels, Picture, check_size, over_black

COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
# Those of tifffile's warnings that mean that pages are missing.
DAMAGE = re.compile("invalid offset|corrupted file")


def read_tiff(path: Path) -> Iterator[Picture]:
    """Each page that is a picture of its own, and not a thumbnail or a mask of another."""
    with reading(path, "a TIFF file"), _errors_raised(path), tifffile.TiffFile(path) as file:
        only_reduced = all(page.aspage().is_reduced for page in file.pages)
        for entry in file.pages:
            page = entry.aspage()
            if page.is_mask or (page.is_reduced and not only_reduced):
                continue
            check_size(page.imagewidth * page.imagelength, path)
            for samples in _planes(file, page):
                yield _picture(samples, page, path)


def page_axes(path: Path) -> tuple[str, tuple[int, ...]]:
    """tifffile's letters for what the pages run over, such as "TC", and the lengths."""
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        outer = [at for at, axis in enumerate(series.axes) if axis not in "YXS"]
        return "".join(series.axes[at] for at in outer), tuple(series.shape[at] for at in outer)


@contextmanager
def _errors_raised(path: Path) -> Iterator[None]:
    """tifffile only logs that a stack is cut off, and gives the pages that it found."""
    errors = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or DAMAGE.search(record.getMessage()):
            errors.append(record)
        return False

    (logger := logging.getLogger("tifffile")).addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if errors:
        raise Damaged(f"Cannot read {path} as a TIFF file. It is damaged or cut off.")


def _planes(file: tifffile.TiffFile, page: Any) -> Iterator[np.ndarray]:
    """Arrays (H, W, samples)."""
    shape = page.shaped  # (separate samples, depth, H, W, interleaved samples)
    if page.index == 0 and len(file.pages) == 1 and file.series[0].size > page.size:
        # ImageJ describes only the first page of a large stack.
        blocks = file.series[0].asarray(out="memmap").reshape(-1, *shape)
    else:
        blocks = page.asarray().reshape(1, *shape)
    for block in blocks:
        yield from np.moveaxis(block, 0, -1).reshape(*shape[1:4], -1)


def _picture(samples: np.ndarray, page: Any, path: Path) -> Picture:
    kind, colours = page.photometric, COLOURS.get(page.photometric)
    if "PhotometricInterpretation" not in page.tags:
        kind = PHOTOMETRIC.MINISBLACK
    if kind == PHOTOMETRIC.YCBCR and page.compression not in JPEG:
        colours = None  # Only the JPEG decoder gives RGB.
    if not colours or samples.dtype.kind not in "buif":
        name = getattr(kind, "name", kind)
        raise RetinaError(f"{path} holds {name} {samples.dtype} pixels. Save it as grey or RGB.")
    samples = samples.astype("u1" if samples.dtype == bool else samples.dtype.newbyteorder("="))
    values, ranges = samples[..., :colours], _ranges(page, samples.dtype)
    black, white = ranges[-1]
    opaque = white
    if kind == PHOTOMETRIC.PALETTE:
        values = page.colormap.T[values[..., 0]]
        # Some writers fill the 16-bit table with 8-bit colours, and some only its upper bytes.
        if page.colormap.max() > 255 and not (page.colormap % 256).any():
            values, ranges = values // 256, (MASK, (0, 255))
        else:
            ranges = (MASK, (0, 65535 if page.colormap.max() > 255 else 255))
    elif kind == PHOTOMETRIC.MINISWHITE:
        values, ranges = (black + white - values).astype(values.dtype), ranges[-1:]
    elif kind == PHOTOMETRIC.SEPARATED:
        light = (white - values).astype(values.dtype)
        values, ranges = over_black(light, white), ranges[-1:]  # Black ink dims as alpha does.
    if EXTRASAMPLE.UNASSALPHA in page.extrasamples:  # Associated alpha has been applied already.
        alpha = samples[..., colours + page.extrasamples.index(EXTRASAMPLE.UNASSALPHA)]
        values = over_black(np.dstack([values, alpha]), opaque)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    return Picture(_upright(values, int(page.tags.valueof("Orientation", 1))), ranges)


def _ranges(page: Any, dtype: np.dtype) -> tuple[Levels, ...]:
    low, high = (page.tags.valueof(name) for name in ("SMinSampleValue", "SMaxSampleValue"))
    stated: tuple[Levels, ...] = ()
    if high is not None and np.max(high) > (black := float(np.min(low or 0))):
        stated = ((black, float(np.max(high))),)
    if dtype.kind == "f":
        return (MASK, *stated)
    if stated:
        return stated
    bits, signed = int(np.max(page.bitspersample)), dtype.kind == "i"
    white = 2 ** (bits - signed) - 1
    # Cameras give their depth here. Any other number is a statistic, which may not set the look.
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if 0 < most < white and most & (most + 1) == 0:
        return ((0, most), (0, white))
    if not signed and bits <= 16:
        return (MASK, (0, white))
    # Programs save 8-bit and 16-bit pictures in their default integer type.
    usual = [(0, each) for each in (1, 255, 65535) if each < white]
    return (*usual, (0, white), (-white - 1 if signed else 0, white))


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::rows, ::columns]
