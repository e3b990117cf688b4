"""Telling what a file is from its first bytes, so that a wrong one is called by its kind."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from retina_cli.core.errors import Damaged, RetinaError

HDF5 = b"\x89HDF\r\n\x1a\n"
FORMATS = {"npy": "a .npy file", "npz": "a .npz file", "hdf5": "an HDF5 file", "mat": "a MAT file"}
RESAVE = "Save its arrays with numpy.save."
UNPACK = "Unpack it first."
TIFF = rb"II[*+]\x00|MM\x00[*+]"
# The start of a file, its kind, and the way out.
PICTURE_SIGNATURES = [
    (rb"\x89PNG", "a PNG picture", ""),
    (rb"\xff\xd8\xff", "a JPEG picture", ""),
    (rb"GIF8[79]a", "a GIF picture", ""),
    (TIFF, "a TIFF picture", ""),
    (rb"BM....\x00{4}|RIFF....WEBP|P[1-6]\s+[\d#]|....ftyp(hei|mif1|avif)", "a picture", ""),
    (rb"....(ftyp|moov|mdat)|RIFF....AVI |\x1a\x45\xdf\xa3|\x00\x00\x01[\xb3\xba]", "a video", ""),
]
OTHER_SIGNATURES = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with: git lfs pull"),
    (rb"(\.\./|/)*(\.git/)?annex/objects/", "a git-annex pointer", "Fetch it with: git annex get"),
    (rb"# Created by Octave", "an Octave text file", "Save it again with: save -v7"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page", "Download the file itself."),
    (rb"RIFF....WAVE", "a sound file", ""),
    (rb"%PDF", "a PDF document", ""),
    (rb"\x80[\x02-\x05]|\([dl]p\d+\n", "a Python pickle", f"Loading it could run code. {RESAVE}"),
    (
        rb"\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar",
        "an archive",
        UNPACK,
    ),
    (rb"\xd0\xcf\x11\xe0", "an Excel or other Office file", RESAVE),
    (rb"PAR1", "a Parquet table", RESAVE),
    (rb"SQLite format", "an SQLite database", RESAVE),
]


def array_format(path: Path) -> str | None:
    """'npy', 'npz', 'hdf5' or 'mat', whatever the file is called. None for anything else."""
    if path.is_dir():
        return None
    head, named_mat = head_of(path), path.suffix.lower() == ".mat"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"PK") and any(name.endswith(".npy") for name in _members(path)):
        return "npz"
    if head.startswith(b"MATLAB ") and head[126:128] in (b"IM", b"MI"):
        return "mat"
    if _is_hdf5(path):
        return "mat" if named_mat else "hdf5"
    # Version 4 has no signature, only a small number, and other writers word the header freely.
    version_4 = re.match(rb"[\x00-\x34]\x00{3}|\x00\x00[\x03\x04]", head) and any(head[:20])
    if named_mat and (head[124:128] in (b"\x00\x01IM", b"\x01\x00MI") or version_4):
        return None if _signature(head) else "mat"
    return None


def wrong_kind(path: Path, wanted: str) -> RetinaError:
    """The refusal of a file that is not `wanted`, such as "an NWB file"."""
    kind, way_out = _kind(path)
    return Damaged(f"{path} is {kind}, not {wanted}. {way_out}".strip())


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def kind_unless_picture(path: Path, head: bytes) -> str | None:
    """What a file is, if its first bytes show that it holds neither a picture nor a video."""
    if _signature(head, PICTURE_SIGNATURES) or not (known := _signed_kind(path, head)):
        return None
    return known[0]


def _kind(path: Path) -> tuple[str, str]:
    if path.is_dir():
        if is_zarr(path):
            return "a zarr store", RESAVE
        return "a folder", "Name a file in it."
    if not (head := head_of(path)):
        return "an empty file", "Copy or save it again."
    if known := _signed_kind(path, head):
        return known
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.replace(b"\x00", b"")
    if re.search(rb"[\x00-\x08\x0e-\x1a]", head):
        return "binary data of an unknown kind", "If it is raw samples, save them with numpy.save."
    if head.lstrip().startswith((b"{", b"[")):
        return "JSON or other text", RESAVE
    if path.suffix.lower() in (".csv", ".tsv") or re.search(rb"[,;\t].*\n.*[,;\t]", head):
        return "a CSV table", "Save its numbers with numpy.save."
    return "a text file", "Save its numbers with numpy.save."


def _signed_kind(path: Path, head: bytes) -> tuple[str, str] | None:
    if form := array_format(path):
        return FORMATS[form], ""
    return _zip_kind(_members(path)) if head.startswith(b"PK") else _signature(head)


def _signature(
    head: bytes, among: Sequence[tuple[bytes, str, str]] = (*PICTURE_SIGNATURES, *OTHER_SIGNATURES)
) -> tuple[str, str] | None:
    found = ((kind, way) for start, kind, way in among if re.match(start, head, re.DOTALL))
    return next(found, None)


def _zip_kind(names: list[str]) -> tuple[str, str]:
    if not names:
        return "a zip archive that is empty or cut short", "Copy or save it again."
    if "xl/workbook.xml" in names:
        return "an Excel workbook", RESAVE
    if any(name.endswith("data.pkl") for name in names):
        return "a PyTorch pickle", f"Loading it could run code. {RESAVE}"
    return "a zip archive", UNPACK


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _is_hdf5(path: Path) -> bool:
    """The signature is at the start, or after a user block of 512, 1024, 2048... bytes."""
    with path.open("rb") as file:
        for offset in (0, *(2**power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(offset)
            if file.read(len(HDF5)) == HDF5:
                return True
    return False
