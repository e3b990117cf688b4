"""HDF5 files, through their soft and external links."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.tree import CellArray, Group, Node, Opaque, leaf


def open_hdf5(path: Path) -> Node:
    return _node(path, h5py.File(path))


def member_of(group: h5py.Group, name: str) -> h5py.HLObject:
    """`group[name]`. A link that leads nowhere is named, with its target."""
    link = group.get(name, getlink=True)
    try:
        return group[name]
    except (KeyError, OSError, RuntimeError) as error:
        place = f"{group.file.filename}:{f'{group.name}/{name}'.strip('/')}"
        if isinstance(link, h5py.ExternalLink):
            raise RetinaError(
                f"{place} is a link to {link.path} in {link.filename}, which cannot be found. "
                "Copy that file too."
            ) from error
        if isinstance(link, h5py.SoftLink):
            raise RetinaError(f"{place} is a link to {link.path}, which is not there.") from error
        raise


def check_links(group: h5py.Group, containing: str = "") -> None:
    """Name the first link below `group` that leads nowhere, of those whose path has some text."""
    names: list[str] = []
    group.visit_links(names.append)
    for name in (name for name in names if containing in name):
        member_of(group, name)


def linked_files(path: Path) -> list[Path]:
    """The files from which external links and virtual datasets take their values."""
    targets: set[str] = set()
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        for name in (name for name in names if not name.startswith("#refs#")):
            if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                targets.add(link.filename)
            elif isinstance(link, h5py.HardLink) and getattr(file[name], "is_virtual", False):
                targets |= {source.file_name for source in file[name].virtual_sources()}
    return [place for name in sorted(targets - {"."}) for place in _places(path.parent, name)[:1]]


def _places(folder: Path, name: str) -> list[Path]:
    """Where HDF5 finds a file that one in `folder` names."""
    tried = (folder / name, folder / Path(name).name, Path(name))
    return [place for place in tried if place.exists()]


def _member(path: Path, group: h5py.Group, name: str) -> Node:
    return _node(path, member_of(group, name))


def _node(path: Path, item: h5py.HLObject) -> Node:
    if isinstance(item, h5py.Group):
        # Listings stay out of linked groups, which may lead back up.
        branches = {
            name
            for name in item
            if isinstance(item.get(name, getlink=True), h5py.HardLink)
            and item.get(name, getclass=True) is h5py.Group
        }
        return Group({name: partial(_member, path, item, name) for name in item}, branches)
    if not isinstance(item, h5py.Dataset):
        return Opaque("an HDF5 data type")
    if item.shape is None:
        return leaf(path, np.empty(0))
    if h5py.check_string_dtype(item.dtype):
        return Opaque("text")
    if h5py.check_vlen_dtype(item.dtype):
        rows = np.ravel(item[()], order="F")
        return CellArray(item.shape, [partial(leaf, path, row) for row in rows], first_number=0)
    if item.dtype.names:
        return Group({name: partial(_column, path, item, name) for name in item.dtype.names})
    if item.is_virtual:
        _check_sources(path, item)
    return leaf(path, item)


def _column(path: Path, table: h5py.Dataset, name: str) -> Node:
    return leaf(path, table[name])


def _check_sources(path: Path, dataset: h5py.Dataset) -> None:
    """HDF5 reads the missing parts of a virtual dataset as zeros, and says nothing."""
    folder = Path(dataset.file.filename).parent
    for name in {source.file_name for source in dataset.virtual_sources()}:
        if "%" not in name and not _places(folder, name):
            raise RetinaError(
                f"{path}:{dataset.name[1:]} takes its values from {name}, which cannot be found. "
                "Copy that file too."
            )
