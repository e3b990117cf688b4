"""The folder that Kilosort writes and Phy curates."""

import re
from pathlib import Path

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import ArraySource, open_array
from retina_cli.core.reading.spreadsheets import read_sheet
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.trains import SpikeTrains


def is_phy(path: Path) -> bool:
    return (path / "spike_times.npy").is_file()


def phy_sample_rate(spikes: ArraySource) -> float | None:
    """From params.py, which is read as text and never run."""
    if not (isinstance(spikes, str | Path) and (params := Path(spikes, "params.py")).is_file()):
        return None
    found = re.search(rb"sample_rate\s*=\s*(\d[\d_]*\.?\d*(?:[eE]\+?\d+)?)", params.read_bytes())
    return float(found[1]) if found else None


def read_spikes(folder: Path, clock: Clock, all_units: bool) -> SpikeTrains:
    samples = open_array(folder / "spike_times.npy")[:].ravel()
    clusters = open_array(folder / "spike_clusters.npy")[:].ravel()
    if len(samples) != len(clusters):
        raise RetinaError(f"{folder}: spike_times.npy and spike_clusters.npy differ in length.")
    spikes = SpikeTrains.grouped(clusters, clock.seconds(samples, folder, "samples"))
    if all_units:
        return spikes
    # Phy's curation overrules Kilosort's own labels.
    for path in (folder / "cluster_group.tsv", folder / "cluster_KSLabel.tsv"):
        if path.exists():
            sheet = read_sheet(path, {"id": ("cluster_id", "id")}, {"label": ("group", "kslabel")})
            labels = sheet.cells.get("label", ())
            good = {
                name
                for name, label in zip(sheet.texts("id"), labels, strict=False)
                if label.lower() == "good"
            }
            if kept := {name: train for name, train in spikes.times.items() if name in good}:
                return SpikeTrains(kept)
            break
    raise RetinaError(f"{folder} labels no unit as good. Curate it in Phy, or pass --all-units.")
