"""One random recording, in every format and layout, imports to the same store."""

import tempfile
from contextlib import chdir
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pynwb import NWBHDF5IO, NWBFile
from pynwb.image import ImageSeries
from scipy import sparse
from scipy.io import savemat

from retina_cli import Recording, import_recording, import_spikes

pytestmark = pytest.mark.filterwarnings("ignore")
SAMPLE_RATE, SAMPLES_A_FRAME = 20_000, 800
FRAME_RATE = SAMPLE_RATE / SAMPLES_A_FRAME


@dataclass
class Lab:
    movie: np.ndarray
    counts: np.ndarray
    onsets: np.ndarray
    samples: list

    @property
    def trains(self):
        return [each / SAMPLE_RATE for each in self.samples]

    @property
    def rows(self):
        rows = [(cell, time) for cell, train in enumerate(self.trains) for time in train]
        return np.array(sorted(rows, key=lambda row: row[1]))


@st.composite
def labs(draw):
    """The counts come first and the spikes from them, so no binning is needed for the answer."""
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    frames, cells = draw(st.integers(40, 90)), draw(st.integers(2, 12))
    shape = (frames, draw(st.integers(5, 9)), draw(st.integers(10, 16)))
    counts, start = random.poisson(1.5, (frames, cells)), draw(st.integers(0, 10**7))
    onsets = start + SAMPLES_A_FRAME * np.arange(frames)
    samples = [
        np.sort(np.repeat(onsets, each) + random.integers(1, SAMPLES_A_FRAME, each.sum()))
        for each in counts.T
    ]
    return Lab(random.integers(0, 256, shape, np.uint8), counts, onsets / SAMPLE_RATE, samples)


def npy(array):
    np.save("a.npy", array)
    return "a.npy"


def npz(array):
    np.savez_compressed("a.npz", wanted=array, other=[1])
    return "a.npz:wanted"


def hdf5(array):
    with h5py.File("a.h5", "w") as file:
        file["deep/down"], file["link"] = array, h5py.SoftLink("/deep/down")
    return "a.h5:link"


def mat(array):
    savemat("a.mat", {"lab": {"wanted": array, "other": 1}})
    return "a.mat:lab.wanted"


def tiff(movie):
    tifffile.imwrite("a.tif", movie, photometric="minisblack")
    return "a.tif"


def pictures(movie):
    Path("frames").mkdir()
    for number, frame in enumerate(movie):
        Image.fromarray(frame).save(f"frames/{number}.png")
    return "frames"


def video(movie):
    with av.open("a.avi", "w") as file:
        stream = file.add_stream("ffv1", int(FRAME_RATE))
        (stream.height, stream.width), stream.pix_fmt = movie.shape[1:], "gray"
        for frame in movie:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        file.mux(stream.encode())
    return "a.avi"


def nwb(movie=None, trains=()):
    content = NWBFile("test", "test", datetime(2020, 1, 1, tzinfo=UTC))
    if movie is not None:
        data = movie.transpose(0, 2, 1)
        content.add_stimulus(ImageSeries(name="movie", data=data, unit="n.a.", rate=FRAME_RATE))
    for train in trains:
        content.add_unit(spike_times=train)
    with NWBHDF5IO("a.nwb", "w") as file:
        file.write(content)
    return "a.nwb"


def long_csv(lab, header="cell,time_s", row="{:.0f},{:.5f}"):
    Path("a.csv").write_text("\n".join([header, *(row.format(*each) for each in lab.rows)]))
    return "a.csv"


def german_csv(lab):
    text = Path(long_csv(lab, "Unit;Time (s)", "{:.0f};{:.5f}")).read_text()
    Path("a.csv").write_bytes(text.replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"))
    return "a.csv"


def padded(lab):
    longest = max(map(len, lab.trains))
    return np.array([[*train, *[np.nan] * (longest - len(train))] for train in lab.trains])


def wide_csv(lab):
    header = ",".join(f"c{cell}" for cell in range(len(lab.trains)))
    np.savetxt("a.csv", padded(lab).T, "%.5f", ",", header=header, comments="")
    return "a.csv"


def text_files(lab):
    Path("cells").mkdir()
    for cell, train in enumerate(lab.trains):
        np.savetxt(f"cells/cell{cell}.txt", train)
    return "cells"


def cell_array(lab):
    cells = np.empty(len(lab.trains), object)
    cells[:] = [train[:, None] for train in lab.trains]
    return mat(cells)


def phy(lab):
    Path("phy").mkdir()
    np.save("phy/spike_times.npy", np.round(lab.rows[:, 1:] * SAMPLE_RATE).astype(np.uint64))
    np.save("phy/spike_templates.npy", lab.rows[:, :1].astype(np.uint32))
    Path("phy/params.py").write_text(f"sample_rate = {SAMPLE_RATE}.")
    labels = "".join(f"{cell}\tgood\n" for cell in range(len(lab.trains)))
    Path("phy/cluster_KSLabel.tsv").write_text("cluster_id\tKSLabel\n" + labels)
    return "phy"


MOVIES = {
    "npy": npy,
    "fortran": lambda movie: npy(np.asfortranarray(movie)),
    "npz": npz,
    "hdf5": hdf5,
    "matlab": lambda movie: mat(movie.transpose(1, 2, 0)),
    "one channel": lambda movie: npy(movie[:, None]),
    "tiff": tiff,
    "pictures": pictures,
    "video": video,
    "nwb": nwb,
}
COUNTS = {
    "npy": npy,
    "cells first": lambda counts: hdf5(counts.T),
    "doubles": lambda counts: mat(counts.astype(float)),
    "sparse": lambda counts: mat(sparse.csc_array(counts.T.astype(float))),
}
SPIKES = {
    "rows": lambda lab: npy(lab.rows),
    "columns": lambda lab: hdf5(lab.rows.T),
    "padded": lambda lab: npz(padded(lab)),
    "list": lambda lab: lab.trains,
    "long csv": long_csv,
    "numpy csv": lambda lab: long_csv(lab, "# cell,time_s", "{:.18e},{:.18e}"),
    "german csv": german_csv,
    "wide csv": wide_csv,
    "text files": text_files,
    "cell array": cell_array,
    "phy": phy,
    "nwb": lambda lab: nwb(trains=lab.trains),
}


def check(lab, make):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        recording = Recording(make())
        np.testing.assert_array_equal(recording.frames[:], lab.movie)
        np.testing.assert_array_equal(recording.responses[:], lab.counts)
        assert recording.frame_rate == pytest.approx(FRAME_RATE)
        assert (recording.units, recording.levels) == ("counts", (0, 255))


@pytest.mark.parametrize("write", MOVIES.values(), ids=MOVIES)
@settings(max_examples=3)
@given(labs())
def test_a_movie(write, lab):
    check(lab, lambda: import_recording("r", write(lab.movie), lab.counts, FRAME_RATE))


@pytest.mark.parametrize("write", COUNTS.values(), ids=COUNTS)
@settings(max_examples=3)
@given(labs())
def test_counts(write, lab):
    check(lab, lambda: import_recording("r", lab.movie, write(lab.counts), FRAME_RATE))


@pytest.mark.parametrize("layout", SPIKES)
@settings(max_examples=3)
@given(labs())
def test_spikes(layout, lab):
    units = {"frame_unit": "s"} | ({} if layout == "phy" else {"spike_unit": "s"})
    check(lab, lambda: import_spikes("r", lab.movie, SPIKES[layout](lab), lab.onsets, **units))
