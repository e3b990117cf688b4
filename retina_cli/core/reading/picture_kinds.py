"""Which files hold pictures or video, and what to call one that does not."""

import re
from pathlib import Path

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.kinds import TIFF, head_of, kind_unless_picture

TIFFS = {".tif", ".tiff", ".btf", ".tf8"}
STILLS = {
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".gif", ".bmp", ".dib", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".jp2", ".j2k", ".tga", ".pcx", ".qoi"),
}
VIDEOS = {
    *(".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"),
    *(".mts", ".m2ts", ".3gp", ".y4m"),
}
READABLE = TIFFS | STILLS | VIDEOS
# Pictures that need a decoder which we do not have.
UNREADABLE = {
    **dict.fromkeys((".heic", ".heif", ".hif"), "a HEIC picture"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf"), "a camera raw file"),
    **dict.fromkeys((".svg", ".eps"), "a vector drawing"),
    ".jxl": "a JPEG XL picture",
}
OTHERS = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".xls", ".ods"), "a table"),
    **dict.fromkeys((".txt", ".md", ".json", ".jsonl", ".toml"), "a text file"),
    **dict.fromkeys((".wav", ".mp3", ".m4a", ".flac"), "a sound file"),
    ".nwb": "an NWB file",
}
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc")


def reader_for(path: Path) -> str:
    """'tiff', 'video' or 'still'. A file that is none of them is refused by its kind."""
    start, suffix = head_of(path), path.suffix.lower()
    if kind := "a HEIC picture" if start[4:12] in HEIC_BRANDS else UNREADABLE.get(suffix):
        raise RetinaError(f"{path} is {kind}, which cannot be read. Convert it to PNG or JPEG.")
    if kind := (OTHERS.get(suffix) or kind_unless_picture(path, start)) if start else "empty":
        raise RetinaError(f"{path} is {kind}, not a picture or a video.")
    if re.match(TIFF, start):
        return "tiff"
    return "video" if suffix in VIDEOS else "still"
