"""The folders that Suite2p writes. ops.npy and stat.npy are pickles, and are never opened."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from natsort import natsorted

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import LazyArray, open_array

# Suite2p's default share of the surrounding neuropil in a cell's fluorescence.
NEUROPIL = 0.7
FILES = ("F.npy", "Fneu.npy", "iscell.npy")


@dataclass
class Traces:
    values: np.ndarray
    """(samples, cells) as float32."""
    names: list[str]
    """Suite2p's number for each ROI, after its plane's if there are several."""
    notes: list[str]
    """Full sentences for the user, on what was kept or left out and why."""


def is_suite2p(path: Path) -> bool:
    return bool(_planes(path))


def source_files(path: Path) -> list[Path]:
    """Those that decide the traces. Curating the ROIs anew changes only iscell.npy."""
    return [plane / name for plane in _planes(path) for name in FILES if (plane / name).is_file()]


def read_traces(path: Path, all_units: bool) -> Traces:
    """F less 0.7 Fneu, for the ROIs that iscell.npy calls cells, or with `all_units` for all."""
    if not (planes := _planes(path)):
        raise RetinaError(f"{path} is no Suite2p folder: it has no F.npy, nor a plane with one.")
    arrays = [_open(plane / "F.npy") for plane in planes]
    lengths = [array.shape[1] for array in arrays]
    # A recording that stops within a volume leaves its first planes one sample more.
    if max(lengths) - (samples := min(lengths)) > 1:
        raise RetinaError(f"The planes of {path} have {listing(lengths)} samples. Pass one plane.")
    files = [plane / name for plane in planes for name in (FILES[:2] if all_units else FILES)]
    if missing := next((file for file in files if not file.is_file()), None):
        way_out = "Pass --all-units" if missing.name == "iscell.npy" else "Copy the whole folder"
        raise RetinaError(f"{missing} is missing. {way_out}.")
    chosen = [
        np.arange(len(array)) if all_units else _cells(plane / "iscell.npy", len(array))
        for plane, array in zip(planes, arrays, strict=True)
    ]
    if not (kept := sum(map(len, chosen))):
        raise RetinaError(f"{path} marks no ROI as a cell. Curate it, or pass --all-units.")
    values = np.empty((kept, samples), np.float32)
    names: list[str] = []
    for plane, own, rois in zip(planes, arrays, chosen, strict=True):
        neuropil = _open(plane / "Fneu.npy")
        if neuropil.shape != own.shape:
            raise RetinaError(f"{plane}: F.npy is {own.shape}, but Fneu.npy is {neuropil.shape}.")
        for roi in rois.tolist():
            values[len(names)] = own[roi, :samples] - NEUROPIL * neuropil[roi, :samples]
            names.append(f"{plane.name}-{roi}" if len(planes) > 1 else str(roi))
    why = "whatever iscell.npy says" if all_units else "those that iscell.npy calls cells"
    notes = [
        f"Kept {kept} of {sum(map(len, arrays))} ROIs in "
        f"{listing(plane.name for plane in planes)}, {why}.",
        f"Each trace is F less {NEUROPIL} times Fneu.",
    ]
    if max(lengths) > samples:
        notes.append("Left out the last sample of the planes that have one more than the others.")
    if planes[0].name != "combined":
        skipped = [p.name for p in _numbered_planes(planes[0].parent) if not _has_traces(p)]
        if skipped and planes != [path]:
            notes.append(f"Left out, since they have no F.npy: {listing(skipped)}.")
    return Traces(np.ascontiguousarray(values.T), names, notes)


def _has_traces(folder: Path) -> bool:
    return (folder / "F.npy").is_file()


def _numbered_planes(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("plane*") if re.fullmatch(r"plane\d+", path.name)]
    return natsorted(found, key=str)


def _planes(path: Path) -> list[Path]:
    """`combined` repeats every plane's ROIs, and is what Suite2p's window opens to curate."""
    for folder in (path, path / "suite2p"):
        for whole in (folder, folder / "combined"):
            if _has_traces(whole):
                return [whole]
        if planes := [plane for plane in _numbered_planes(folder) if _has_traces(plane)]:
            return planes
    return []


def _open(path: Path) -> LazyArray:
    array = open_array(path)
    array.missing_allowed = True
    if array.ndim != 2:
        raise RetinaError(f"{path} must be (ROIs, samples), not {array.shape}.")
    return array


def _cells(path: Path, rois: int) -> np.ndarray:
    marks = open_array(path)[:]
    marks = marks.reshape(len(marks), -1)[:, 0]  # The second column is the classifier's confidence.
    if len(marks) != rois or not np.isin(marks, (0, 1)).all():
        raise RetinaError(f"{path} must have a 0 or 1 for each of the {rois} ROIs in F.npy.")
    return np.flatnonzero(marks)
