"""NumPy's .npy and .npz files. Pickled objects in them are never loaded."""

import shutil
import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from retina_cli.core.errors import Damaged
from retina_cli.core.reading.lazy import LazyArray
from retina_cli.core.reading.tree import Group, leaf
from retina_cli.core.storage.cache import temporary_file

# Smaller members are read whole, as a map for each of many cells would use up the descriptors.
SMALLEST_MAPPED = 2**22


def open_npy(path: Path) -> LazyArray:
    with path.open("rb") as file:
        _refuse_objects(file, str(path))
    return leaf(path, np.lib.format.open_memmap(path, mode="r"))


def open_npz(path: Path) -> Group:
    archive = zipfile.ZipFile(path)
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return Group({name[:-4]: partial(_member, path, archive, name) for name in names})


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> LazyArray:
    with archive.open(name) as member:
        _refuse_objects(member, f"{path}:{name[:-4]}")
        member.seek(0)
        if archive.getinfo(name).file_size < SMALLEST_MAPPED:
            return leaf(path, np.lib.format.read_array(member, allow_pickle=False))
        # A member of a zip file cannot be mapped, so it is unpacked to a file that vanishes.
        with temporary_file(".npy") as copy:
            with copy.open("wb") as file:
                shutil.copyfileobj(member, file)
            return leaf(path, np.lib.format.open_memmap(copy, mode="r"))


def _refuse_objects(file: IO[bytes], name: str) -> None:
    form = np.lib.format
    first_version = form.read_magic(file) == (1, 0)
    header = form.read_array_header_1_0 if first_version else form.read_array_header_2_0
    if header(file)[2].hasobject:
        raise Damaged(
            f"Cannot read {name}: it holds pickled Python objects, which could run code. "
            "Save plain arrays with numpy.savez, one for each cell or trial."
        )
