"""The Stanford recordings (Maheswaranathan et al. 2023, doi:10.25740/rk663dm5577)."""

import shutil
import zipfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from retina_cli.core.errors import RetinaError, UsageError, reading, unknown
from retina_cli.core.resources import require_disk
from retina_cli.core.settings import Settings
from retina_cli.core.storage.cache import temporary_file
from retina_cli.core.storage.downloads import download
from retina_cli.ganglion.data.recordings import Units
from retina_cli.ganglion.data.writing import RecordingSource, write_recording
from retina_cli.ganglion.importing.binned import ResponseOptions, open_responses, read_binned
from retina_cli.ganglion.importing.sources import describe_sources

ARCHIVE = "neural_code_data.zip"
SOURCES = (
    "https://stacks.stanford.edu/file/druid:rk663dm5577/",
    "https://huggingface.co/datasets/open-retina/open-retina/resolve/main/baccus_lab/maheswaranathan_2023/",
)
SESSIONS = {"rgc9": "15-10-07", "rgc14": "15-11-21a", "rgc27": "15-11-21b"}
CELLS = {"rgc9": 9, "rgc14": 14, "rgc27": 27}
STIMULI = ("naturalscene", "whitenoise")
KEYS = ("firing_rate_10ms", "firing_rate_5ms", "firing_rate_20ms", "binned")
FRAME_RATE = 100.0


class StanfordSettings(Settings):
    recording: str
    stimulus: str
    key: str
    source: str | None = None
    """The content of the user's own copy, if it came from one."""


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
    if source and source.is_dir():
        found = [*source.rglob(member), *source.glob(f"{stimulus}.h5"), *source.glob(ARCHIVE)]
        if not found:
            raise RetinaError(f"{source} holds neither {member} nor {ARCHIVE}.")
        source = found[0]
    copy = describe_sources(source=source)
    settings = StanfordSettings(recording=name, stimulus=stimulus, key=key, **copy)

    def gather() -> RecordingSource:
        if source and source.suffix.lower() != ".zip":
            _check_session(source, name, key, source)
            return _read_session(source, key)
        read = partial(_read_archive, name=name, member=member, key=key)
        return read(source) if source else download(ARCHIVE, SOURCES, read)

    return write_recording(output, settings, gather, force, [source] if source else [])


def _read_archive(archive: Path, name: str, member: str, key: str) -> RecordingSource:
    """No checksum is published, so the zip's own CRC is the check."""
    with temporary_file(".h5") as copy:
        with reading(archive, "a whole zip file"), zipfile.ZipFile(archive) as contents:
            entries = [item for item in contents.infolist() if item.filename.endswith(member)]
            if not entries:
                raise RetinaError(f"{archive} holds no {member}.")
            require_disk(copy, entries[0].file_size, "Point RETINA_CACHE at a larger disk.")
            with contents.open(entries[0]) as packed, copy.open("wb") as file:
                shutil.copyfileobj(packed, file)
        _check_session(copy, name, key, archive)
        return _read_session(copy, key)  # The open file outlives its name.


def _check_session(path: Path, name: str, key: str, origin: Path) -> None:
    """Every session's files have the same names, but each has its own number of cells."""
    with reading(origin, "a Stanford recording"), h5py.File(path) as file:
        cells = len(file[f"train/response/{key}"])
    if cells != CELLS[name]:
        other = next((session for session in CELLS if CELLS[session] == cells), None)
        raise RetinaError(
            f"{origin} has {cells} cells, so it is {other or 'another session'}, not {name}, "
            f"which has {CELLS[name]}. Pass --from the folder {SESSIONS[name]}."
        )


def _read_session(path: Path, key: str) -> RecordingSource:
    units: Units = "counts" if key == "binned" else "rates"
    session = read_binned(
        f"{path}:train/stimulus",
        open_responses(f"{path}:train/response/{key}", ""),
        f"{path}:test/stimulus",
        f"{path}:test/response/{key}",
        ResponseOptions(
            frame_rate=FRAME_RATE,
            units=units,
            test_units=units,
            cell_axis="first",
            trust_clocks=True,
        ),
    )
    with reading(path, "a Stanford recording"), h5py.File(path) as file:
        group = file.get("test/repeats", {})
        cells = sorted(name for name in group if name.startswith("cell"))
        if key in group:
            repeats = np.moveaxis(group[key][:], 1, 2)
        elif cells and key == KEYS[0]:  # Repeats by cell have no key, and are taken to be this one.
            repeats = np.stack([group[name][:] for name in cells], axis=2)
        else:
            return session
    test = session.test[0]
    repeats = repeats[:, : test.length]
    if (
        repeats.shape[1:] != test.responses(slice(0, test.length)).shape
        or not np.isfinite(repeats).all()
    ):
        raise RetinaError(f"{path}: test/repeats does not match test/response, or holds NaN.")
    session.repeats = repeats.astype(np.float32)
    return session
