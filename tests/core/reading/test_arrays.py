import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from retina_cli import RetinaError
from retina_cli.core.reading.arrays import LazyArray, open_array
from retina_cli.core.reading.views import Joined, Stacked

VALUES = np.arange(24.0).reshape(4, 3, 2)


@pytest.fixture
def linked():
    Path("lab").mkdir()
    with h5py.File("lab/movies.h5", "w") as file:
        file["noise"] = VALUES
    with h5py.File("lab/a.h5", "w") as file:
        file["raw/v1.2"] = VALUES
        file["soft"], file["room"] = h5py.SoftLink("/raw/v1.2"), h5py.SoftLink("/raw")
        file["raw/up"] = h5py.SoftLink("/")
        file["far"] = h5py.ExternalLink("movies.h5", "/noise")
        file["lost"], file["gone"] = h5py.SoftLink("/no"), h5py.ExternalLink("left.h5", "/noise")
        for name, source in {"virtual": "movies.h5", "hollow": "left.h5"}.items():
            layout = h5py.VirtualLayout(VALUES.shape, float)
            layout[:] = h5py.VirtualSource(source, "noise", VALUES.shape)
            file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("key", ["/raw/v1.2", "soft", "room/v1.2", "raw/up/far", "far", "virtual"])
def test_links_are_followed(linked, key):
    np.testing.assert_array_equal(open_array(f"lab/a.h5:{key}")[:], VALUES)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (":lost", "lost is a link to /no, which is not there"),
        (":gone", "link to /noise in left.h5"),
        (":hollow", "values from left.h5"),
        (":raw/film", "It holds: raw/up, raw/v1.2"),
        ("", "needs a key.*far, gone"),
    ],
)
def test_what_is_missing_is_named(linked, key, cause):
    with pytest.raises(RetinaError, match=cause):
        open_array(f"lab/a.h5{key}")


def as_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")


def as_zarr(path):
    path.mkdir()
    (path / "zarr.json").write_text("{}")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5"])
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "an empty file"),
        (b"cell,time\n1,0.5\n", "a CSV table"),
        (b"0.5\n0.7\n", "a text file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"\0\0\0\x20ftypisom", "a video"),
        (b"\x07\x01\x02\x03" * 99, "binary data"),
        (pickle.dumps(VALUES), "a Python pickle"),
        (lambda path: Image.new("L", (2, 2)).save(path, "png"), "a PNG picture"),
        (as_zip, "an Excel workbook"),
        (as_zarr, "a zarr store"),
        (Path.mkdir, "a folder"),
    ],
)
def test_a_wrong_file_is_called_by_its_kind(name, content, kind):
    content(Path(name)) if callable(content) else Path(name).write_bytes(content)
    with pytest.raises(RetinaError, match=f"^{name} is {kind}"):
        open_array(name)


def test_content_decides_the_format():
    with Path("a.dat").open("wb") as file:
        np.save(file, VALUES)
    np.testing.assert_array_equal(open_array("a.dat")[:], VALUES)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", cells=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(RetinaError, match="pickled Python objects"):
            open_array(name)
    assert not Path("unpickled").exists()


def test_a_large_npz_member_is_mapped():
    np.savez_compressed("a.npz", movie=np.arange(10**6))
    array = open_array("a.npz")
    assert isinstance(array.data, np.memmap) and array[999_999] == 999_999


@pytest.mark.parametrize(
    "index", [2, -1, slice(1, 4), slice(2, 2), (slice(None, None, 2), 1), (3, slice(1, 3), 0)]
)
def test_views_index_like_arrays(index):
    rows = np.array([3, 0, 0, 1, 2])
    halves = [LazyArray("a", VALUES[:1]), LazyArray("b", VALUES[1:])]
    frames = [LazyArray("frame", frame) for frame in VALUES]
    for view, whole in ((Joined(halves, rows), VALUES[rows]), (Stacked(frames), VALUES)):
        np.testing.assert_array_equal(LazyArray("view", view)[index], whole[index], strict=True)


def test_a_npy_file_needs_nothing_heavy():
    np.save("a.npy", VALUES)
    code = (
        "import sys; from retina_cli.core.reading.arrays import open_array; open_array('a.npy'); "
        "sys.exit(bool({'h5py', 'scipy', 'torch', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
