"""Opening an NWB file, and finding its objects by name or path."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retina_cli.core.errors import RetinaError, listing, reading, require_extra, unknown
from retina_cli.core.reading.kinds import array_format, wrong_kind


@dataclass
class Session:
    path: Path
    root: Any
    """pynwb's NWBFile."""
    objects: dict[str, Any]
    """pynwb's objects, by their path in the file."""

    def place_of(self, item: Any) -> str:
        return next((place for place, other in self.objects.items() if other is item), item.name)

    def of_type(self, *types: type) -> dict[str, Any]:
        return {place: item for place, item in self.objects.items() if isinstance(item, types)}

    def invalid_times(self) -> list[tuple[float, float]]:
        """The start and the end of each interval that is to stay out of any analysis."""
        if (table := self.root.invalid_times) is None:
            return []
        return list(zip(table["start_time"][:], table["stop_time"][:], strict=True))

    def check_links(self, containing: str = "") -> None:
        """pynwb leaves out what a broken link led to. This names the link."""
        import h5py

        from retina_cli.core.reading.hdf5 import check_links

        with h5py.File(self.path) as file:
            check_links(file, containing)

    def choose(self, what: str, key: str | None, among: dict[str, Any]) -> Any:
        """The object with this path or name. With no key there must be one, or one stimulus."""
        if not among:
            self.check_links()
            raise RetinaError(f"{self.path} has no {what}.")
        if key is None:
            found = [place for place in among if place.startswith("stimulus/presentation/")]
            found = found or list(among)
        elif (key := key.strip("/")) in among:
            found = [key]
        elif not (found := [place for place in among if place.endswith(f"/{key}")]):
            self.check_links(key)
            names = among if "/" in key else [place.rpartition("/")[2] for place in among]
            raise RetinaError(f"{self.path}: {unknown(what, key, names)}")
        if len({id(among[place]) for place in found}) > 1:
            raise RetinaError(
                f"{self.path} has more than one {what}: {listing(found)}. Name one, as FILE:PATH."
            )
        return among[found[0]]


@contextmanager
def open_session(path: Path) -> Iterator[Session]:
    if array_format(path) != "hdf5":
        raise wrong_kind(path, "an NWB file")
    require_extra("nwb", "pynwb")
    import h5py
    from pynwb import NWBHDF5IO

    from retina_cli.core.reading.hdf5 import check_links

    # pynwb warns of what older schemas allowed, which the reader of a file cannot change.
    with reading(path, "NWB"), warnings.catch_warnings(action="ignore"), h5py.File(path) as file:
        if "nwb_version" not in file.attrs:
            raise RetinaError(f"{path} is HDF5 but not NWB 2. Rename it to .h5, and give keys.")
        with NWBHDF5IO(path, "r") as source:
            try:
                root = source.read()
            except Exception as error:
                check_links(file)
                # The first part of pynwb's complaint is a dump of the whole object.
                raise ValueError(error.args[-1] if error.args else error) from error
            objects: dict[str, Any] = {}
            _collect(source.read_builder(), "", source.manager, objects)
            yield Session(path, root, objects)


def _collect(builder: Any, place: str, manager: Any, objects: dict[str, Any]) -> None:
    linked = {name: link.builder for name, link in builder.links.items()}
    for name, group in (builder.groups | linked).items():
        # A link from one object to another in the file is a reference, not a second home.
        inner = name in linked and group.source == builder.source
        if not hasattr(group, "groups") or (inner and "neurodata_type" in builder.attributes):
            continue
        if "neurodata_type" in group.attributes:
            objects[place + name] = manager.construct(group)
        if name not in linked:
            _collect(group, f"{place}{name}/", manager, objects)
