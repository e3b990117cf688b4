"""The folder that Kilosort writes and Phy curates."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from retina_cli.core.errors import RetinaError, listing
from retina_cli.core.reading.arrays import ArraySource, open_array
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.trains import SpikeTrains, numbered

# The first file to label a unit decides. cluster_info.tsv is only Phy's export of the others.
LABEL_FILES = ("cluster_group.tsv", "cluster_groups.csv", "cluster_KSLabel.tsv", "cluster_info.tsv")
ID_HEADERS = ("cluster_id", "id", "cluster")
# Kilosort starts cluster_group.tsv as a copy of its own labels, so the column tells whose they are.
LABEL_HEADERS = {"in Phy": ("group",), "by Kilosort": ("kslabel",)}
UNTOUCHED = ("", "unsorted", "nan", "none")
RATE = rb"(?:[\w.]*(?:float|int)\d*\()?['\"]?(\d[\d_]*\.?\d*(?:[eE]\+?\d+)?)['\"]?\)?"


def is_phy(path: Path) -> bool:
    return (path / "spike_times.npy").is_file()


def phy_sample_rate(spikes: ArraySource) -> float | None:
    """From params.py, which is read as text and never run."""
    if not (isinstance(spikes, str | Path) and (params := Path(spikes, "params.py")).is_file()):
        return None
    lines = params.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    values = [re.match(rb"\s*sample_rate\s*=([^#;]*)", line) for line in lines]
    last = next((value[1].strip() for value in reversed(values) if value), b"")
    return float(found[1]) if (found := re.fullmatch(RATE, last)) else None


def read_spikes(folder: Path, clock: Clock, all_units: bool) -> SpikeTrains:
    # Only Phy writes spike_clusters.npy for the older Kilosorts. Until then a unit is a template.
    files = [folder / name for name in ("spike_clusters.npy", "spike_templates.npy")]
    if not (owners_file := next((path for path in files if path.exists()), None)):
        raise RetinaError(f"{folder} has neither spike_clusters.npy nor spike_templates.npy.")
    samples, length = _whole_numbers(folder / "spike_times.npy", "numbers of samples")
    clusters, owned = _whole_numbers(owners_file, "numbers of units")
    if length != owned:
        raise RetinaError(
            f"{folder}: spike_times.npy has {length} spikes, and {owners_file.name} has {owned}. "
            "They must come from one run of Kilosort."
        )
    owners, ids = numbered(clusters, length)
    units = [str(unit) for unit in ids]
    kept, notes = (set(units), [f"Kept all {len(units)} units, whatever their labels."])
    if not all_units:
        kept, notes = _good_units(folder, units)
    if owners_file != files[0]:
        notes.append("There is no spike_clusters.npy, so each of Kilosort's templates is a unit.")
    stated = phy_sample_rate(folder)
    timer = replace(clock, sample_rate=clock.sample_rate or stated)
    if stated and timer.sample_rate != stated:
        notes.append(f"Used {timer.sample_rate:g} samples a second, not params.py's {stated:g}.")
    spikes = SpikeTrains.gathered(
        owners,
        [unit if unit in kept else None for unit in units],
        lambda piece: timer.seconds(samples(piece), folder, "samples"),
    )
    spikes.notes = notes
    return spikes


def _whole_numbers(path: Path, meaning: str) -> tuple[Callable[[slice], np.ndarray], int]:
    """A reader of pieces of a vector, which MATLAB saves as a column or a row, and its length."""
    array = open_array(path)
    length = max(array.shape)
    if np.prod(array.shape) != length:
        raise RetinaError(f"{path} must hold one number for each spike, not {array.shape}.")

    def read(piece: slice) -> np.ndarray:
        values = array[(0,) * array.shape.index(length) + (piece,)].ravel()
        if values.dtype.kind != "f":
            return values
        if (values % 1).any():
            raise RetinaError(f"{path} holds fractions, where Kilosort writes whole {meaning}.")
        return values.astype(np.int64)

    return read, length


def _good_units(folder: Path, units: list[str]) -> tuple[set[str], list[str]]:
    labels = _labels(folder)
    reasons = {unit: labels.get(unit, "with no label") for unit in units}
    kept = {unit for unit in units if reasons[unit].startswith("labelled good ")}

    def tally(chosen: set[str]) -> str:
        counts = Counter(reasons[unit] for unit in chosen)
        return listing(f"{counts[reason]} {reason}" for reason in sorted(counts))

    if not kept:
        raise RetinaError(
            f"{folder} labels no unit as good: it has {tally(set(units))}. "
            "Curate it in Phy, or pass --all-units."
        )
    notes = [f"Kept {len(kept)} of {len(units)} units: {tally(kept)}."]
    if others := set(units) - kept:
        notes.append(f"Left out {tally(others)}. --all-units keeps them.")
    return kept, notes


def _labels(folder: Path) -> dict[str, str]:
    """Each unit's label and who gave it. Phy may have saved only the units that were touched."""
    from retina_cli.core.reading.spreadsheets import find_layout, places_of, read_columns

    found: dict[str, dict[str, str]] = {judge: {} for judge in LABEL_HEADERS}
    any_label = [name for names in LABEL_HEADERS.values() for name in names]
    for path in (folder / name for name in LABEL_FILES):
        if not (path.exists() and path.stat().st_size):
            continue
        if not (layout := find_layout(path, {"id": ID_HEADERS, "label": any_label})):
            if path.name == "cluster_info.tsv":
                continue  # Other sorters export it with no labels.
            raise RetinaError(f"{path} needs a header row with the columns cluster_id, group.")
        places = places_of(layout, {"cluster_id": ID_HEADERS, **LABEL_HEADERS})
        sheet = read_columns(layout, places, skip_totals=True)
        units = [f"{unit:.0f}" for unit in sheet.numbers("cluster_id")]
        for judge in found.keys() & places.keys():
            own: dict[str, str] = {}
            for unit, text in zip(units, sheet.texts(judge, gaps=True), strict=True):
                label = text.lower()
                if label not in UNTOUCHED and own.setdefault(unit, label) != label:
                    raise RetinaError(f"{path} labels unit {unit} both {own[unit]} and {label}.")
            found[judge] = own | found[judge]
    return {
        unit: f"labelled {label} {judge}"
        for judge in reversed(found)
        for unit, label in found[judge].items()
    }
