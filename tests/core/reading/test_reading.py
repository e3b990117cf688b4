from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from retina_cli import RetinaError
from retina_cli.core.reading.arrays import open_array
from retina_cli.core.reading.spreadsheets import read_sheet
from retina_cli.core.storage.downloads import download
from retina_cli.core.storage.npy import save_blocks
from retina_cli.core.storage.outputs import Output

VALUES = np.arange(24.0).reshape(2, 3, 4)


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["movie"] = VALUES.T


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["a/movie"], file["other"] = VALUES, [1]


@pytest.mark.parametrize(
    ("source", "save"),
    [
        ("a é.npy", lambda path: np.save(path, VALUES)),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(VALUES.astype(">f4")))),
        ("a.npz:movie", lambda path: np.savez_compressed(path, movie=VALUES, other=[1])),
        ("a.h5:a/movie", hdf5),
        ("a.mat", lambda path: savemat(path, {"movie": VALUES})),
        ("a.mat:lab/movie", lambda path: savemat(path, {"lab": {"movie": VALUES}})),
        ("a.mat:movie", matlab_73),
    ],
)
def test_every_array_file_reads_the_same(source, save):
    save(source.partition(":")[0])
    array = open_array(source)
    np.testing.assert_array_equal(array[:], VALUES)
    np.testing.assert_array_equal(array[1, 1:], VALUES[1, 1:])


def test_bad_arrays_name_the_cause():
    hdf5("a.h5")
    np.save("nan.npy", [np.nan])
    np.save("pickled.npy", np.array([{}]))
    np.save("whole.npy", VALUES)
    Path("cut.npy").write_bytes(Path("whole.npy").read_bytes()[:-4])
    for source, cause in {
        "a.h5:film": "a/movie, other",
        "a.h5": "needs a key",
        "nan.npy": "NaN",
        "cut.npy": "whole array",
        "pickled.npy": "Cannot read",
    }.items():
        with pytest.raises(RetinaError, match=cause):
            open_array(source)[:]


def test_blocks_make_an_ordinary_npy_file():
    save_blocks(Output(Path("a.npy")), [VALUES[:1], VALUES[1:]])
    np.testing.assert_array_equal(np.load("a.npy"), VALUES)


def column_x(text):
    Path("a.csv").write_bytes(text.encode())
    return read_sheet(Path("a.csv"), {"name": ("name",), "x": ("x_um",)}).numbers("x").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,x_um\na,1.5\nb,-20\n",
        "\ufeffName,X (µm)\r\na,1.5\r\nb,-20",
        "Array 7, left eye\n\nname;x_um;\na;1,5;\n;;\nb;-20;\n",
        'name,x_um\n"two\nlines",1.5\nb,-20\n',
        "x_um\tname\n1.5\ta\n\n\N{MINUS SIGN}20\tb\n",
        'name, x_um\n"a,1", "1,5"\nb, -2e1\n',
    ],
)
def test_sheets_as_people_save_them(text):
    assert column_x(text) == [1.5, -20]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name;x_um\na;1,250\n", "line 2.*thousands"),
        ("name;x_um\na;1,5\nb;1.250\n", "line 3.*point"),
        ("name;x_um\na;600\nb;-1.060\n", "line 3.*thousands point"),
        ("name,x_um\na,1,5\n", "line 2: more values"),
        ("name,x_um\na,\n", "line 2.*not a number"),
        ("a,1\n", "needs a header"),
    ],
)
def test_ambiguous_sheets_are_refused(text, cause):
    with pytest.raises(RetinaError, match=cause):
        column_x(text)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, ranges):
    name, content = f"file-{ranges}", np.random.default_rng(0).bytes(300_000)
    server.files[name], server.cut_after, server.ranges = content, 200_000, ranges
    with pytest.raises(RetinaError, match="Repeat the command"):
        download(name, [], Path.read_bytes)
    assert download(name, [], Path.read_bytes) == content
    assert (server.offsets[1] > 0) == ranges
    with pytest.raises(RetinaError, match="answers 404"):
        download("absent", [], Path.read_bytes)
