"""The Stanford recordings (Maheswaranathan et al. 2023, doi:10.25740/rk663dm5577)."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, reading, unknown
from retina_cli.core.resources import require_disk
from retina_cli.core.storage.cache import cache_folder
from retina_cli.core.storage.downloads import download
from retina_cli.ganglion.data.recordings import Material, write_recording
from retina_cli.ganglion.importing.binned import fingerprints, read_material

ARCHIVE = "neural_code_data.zip"
SOURCES = (
    "https://stacks.stanford.edu/file/druid:rk663dm5577/",
    "https://huggingface.co/datasets/open-retina/open-retina/resolve/main/baccus_lab/maheswaranathan_2023/",
)
SESSIONS = {"rgc9": "15-10-07", "rgc14": "15-11-21a", "rgc27": "15-11-21b"}
STIMULI = ("naturalscene", "whitenoise")
KEYS = ("firing_rate_10ms", "firing_rate_5ms", "firing_rate_20ms", "binned")
FRAME_RATE = 100.0


def download_recording(
    name: str,
    output: Path,
    source: Path | None = None,
    stimulus: str = STIMULI[0],
    key: str = KEYS[0],
    force: bool = False,
) -> Path:
    """`source` is the zip, a folder that holds it or its content, or one .h5 file."""
    for what, value, known in (
        ("recording", name, SESSIONS),
        ("stimulus", stimulus, STIMULI),
        ("key", key, KEYS),
    ):
        if value not in known:
            raise UsageError(unknown(what, value, known))
    member = f"{SESSIONS[name]}/{stimulus}.h5"
    settings = {"recording": name, "stimulus": stimulus, "key": key}
    if source and source.is_dir():
        found = [*source.rglob(member), *source.glob(f"{stimulus}.h5"), *source.glob(ARCHIVE)]
        if not found:
            raise RetinaError(f"{source} holds neither {member} nor {ARCHIVE}.")
        source = found[0]
    if source and source.suffix.lower() != ".zip":
        settings |= fingerprints(source=source)

    def gather() -> Material:
        if source and source.suffix.lower() != ".zip":
            return _material(source, key)
        # The open file outlives its name.
        with _unpacked(source or _downloaded(), member) as file:
            return _material(file, key)

    return write_recording(output, settings, gather, force)


def _downloaded() -> Path:
    archive = download(ARCHIVE, SOURCES)
    if not zipfile.is_zipfile(archive):
        archive.unlink()
        raise RetinaError(f"What the server sent as {ARCHIVE} is no zip file. Repeat the command.")
    return archive


@contextmanager
def _unpacked(archive: Path, member: str) -> Iterator[Path]:
    """No checksum is published, so the zip's own CRC is the check."""
    with tempfile.NamedTemporaryFile(dir=cache_folder("unpacked"), suffix=".h5") as copy:
        with reading(archive, "a whole zip file"), zipfile.ZipFile(archive) as contents:
            entry = next(
                (item for item in contents.infolist() if item.filename.endswith(member)), None
            )
            if entry is None:
                raise RetinaError(f"{archive} holds no {member}.")
            require_disk(Path(copy.name), entry.file_size, "Point RETINA_CACHE at a larger disk.")
            with contents.open(entry) as packed:
                shutil.copyfileobj(packed, copy)
        copy.flush()
        yield Path(copy.name)


def _material(path: Path, key: str) -> Material:
    material = read_material(
        f"{path}:train/stimulus",
        f"{path}:train/response/{key}",
        FRAME_RATE,
        f"{path}:test/stimulus",
        f"{path}:test/response/{key}",
        units="counts" if key == "binned" else "rates",
        cell_axis="first",
    )
    with reading(path, "a Stanford recording"), h5py.File(path) as file:
        group = file.get("test/repeats", {})
        cells = sorted(name for name in group if name.startswith("cell"))
        if key in group:
            repeats = np.moveaxis(group[key][:], 1, 2)
        elif cells and key == KEYS[0]:  # Repeats by cell have no key, and are taken to be this one.
            repeats = np.stack([group[name][:] for name in cells], axis=2)
        else:
            return material
    test = material.test[0]
    repeats = repeats[:, : test.length]
    if (
        repeats.shape[1:] != test.responses(slice(0, test.length)).shape
        or not np.isfinite(repeats).all()
    ):
        raise RetinaError(f"{path}: test/repeats does not match test/response, or holds NaN.")
    material.repeats = repeats.astype(np.float32)
    return material
