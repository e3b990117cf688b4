import gzip
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.transform import resize_local_mean
from support import refusal, retina

from retina_cli import TrainedEncoder
from retina_cli.core.reading.movies import open_picture_movie
from retina_cli.prosthesis.data import digits
from retina_cli.prosthesis.data.framing import Frame, read_targets
from retina_cli.prosthesis.inference.video_writer import grey_writer

GREY = np.kron(
    np.array([[250, 20, 90], [0, 160, 40], [60, 120, 200]], np.uint8), np.ones((16, 16), np.uint8)
)
TARGET = GREY[::16, ::16] / 255


def read(path, frame=None):
    return np.concatenate([block.placed for block in read_targets([Path(path)], frame or Frame(3))])


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("colour.PNG", lambda path: Image.fromarray(GREY).convert("RGB").save(path)),
        ("palette.gif", lambda path: Image.fromarray(GREY).convert("P").save(path)),
        ("cmyk.jpg", lambda path: Image.fromarray(GREY).convert("CMYK").save(path)),
        ("deep.png", lambda path: Image.fromarray(GREY.astype("u2") * 257).save(path)),
        (
            "deep.tif",
            lambda path: Image.fromarray((GREY.astype("u2") * 257).astype(">u2")).save(path),
        ),
        ("float.tif", lambda path: Image.fromarray(GREY / np.float32(255)).save(path)),
        (
            "clear.png",
            lambda path: Image.fromarray(np.dstack([np.full_like(GREY, 255)] * 3 + [GREY])).save(
                path
            ),
        ),
        ("turned.jpg", turned),
        ("turned.tiff", turned),
        ("one.npy", lambda path: np.save(path, GREY)),
        ("stack.npy", lambda path: np.save(path, np.asfortranarray(GREY[None] / 255))),
    ],
)
def test_every_form_gives_the_same_target(name, save):
    save(name)
    np.testing.assert_allclose(read(name), [TARGET], atol=0.01)


def test_fitting_keeps_the_pictures_aspect():
    wide = np.random.default_rng(0).random((1, 10, 20), np.float32)
    expected = {
        "contain": np.pad(wide[0], ((5, 5), (0, 0))),
        "crop": wide[0, :, 5:15],
        "stretch": wide[0],
    }
    for fit, picture in expected.items():
        np.testing.assert_allclose(
            Frame(7, fit=fit).place(wide)[0], resize_local_mean(picture, (7, 7)), atol=1e-5
        )
    np.testing.assert_allclose(Frame(7, aspect=2).place(wide), Frame(7, fit="stretch").place(wide))


def test_a_video_gives_one_stimulus_a_frame_and_a_preview(trained):
    frames = np.stack([GREY, GREY.T] * 10)
    with grey_writer(Path("a é.mp4"), (96, 96)) as write:
        write(frames, np.full(20, 1 / 25))
    np.testing.assert_allclose(read("a é.mp4")[:2], [TARGET, TARGET.T], atol=0.03)
    retina("encode -o s.csv --preview p.mp4", trained("down"), "a é.mp4")
    encoder, table = TrainedEncoder(trained("down")), pd.read_csv("s.csv", index_col=[0, 1])
    np.testing.assert_allclose(table, encoder.encode(frames), atol=0.02)
    assert list(table.index) == [("a é.mp4", frame) for frame in range(20)]
    np.testing.assert_allclose(open_picture_movie(Path("p.mp4")).frame_times, np.arange(20) / 25)
    stimulus = encoder.stimulus(frames, frame_rate=25)
    assert list(stimulus.electrodes) == list(table) and stimulus.time[1] == 40
    Path("cut.mp4").write_bytes(Path("a é.mp4").read_bytes()[:-200])
    assert "cut.mp4" in refusal("encode -o cut.npy", trained("down"), "cut.mp4")


def test_folders_skip_litter_and_name_a_broken_picture(trained):
    Path("photos").mkdir()
    Path("photos/.DS_Store").touch()
    Path("photos/._a.png").touch()
    assert "holds no PNG" in refusal("train --model e2e --targets photos")
    Image.fromarray(GREY).save("photos/a.png")
    retina("encode -o s.npy --preview sheet.png", trained("down"), "photos")
    assert np.load("s.npy").shape == (1, 81) and Image.open("sheet.png").size == (448, 224)
    Path("photos/b.png").write_bytes(Path("photos/a.png").read_bytes()[:70])
    assert "b.png" in refusal("encode -o t.npy", trained("down"), "photos")
    np.save("bright.npy", GREY.astype(float))
    assert "Scale them to [0, 1]" in refusal("encode -o t.npy", trained("down"), "bright.npy")


def test_the_packaged_digits_are_balanced_and_disjoint():
    (train, train_labels), (test, test_labels) = (
        digits.load_digits("mnist-5k", split) for split in ("train", "test")
    )
    assert (np.bincount(train_labels).tolist(), np.bincount(test_labels).tolist()) == (
        [400] * 10,
        [100] * 10,
    )
    assert not {image.tobytes() for image in train} & {image.tobytes() for image in test}


def test_downloading_mnist(server, monkeypatch, tmp_path):
    monkeypatch.setenv("RETINA_CACHE", str(tmp_path / "cache"))
    (own, labels), (reserved, _) = (
        digits.load_digits("mnist-5k", split) for split in ("train", "test")
    )
    images = np.r_[own[:5], reserved[:2]]
    Path("mine").mkdir()
    for key, (name, _) in digits.FILES.items():
        array = (images if "images" in key else labels[:7]).astype("u1")
        content = (
            bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        )
        monkeypatch.setitem(digits.FILES, key, (name, hashlib.md5(content).hexdigest()))
        server.files[name + ".gz"] = gzip.compress(content)
        Path("mine", name).write_bytes(content)
    good, server.files[name + ".gz"] = server.files[name + ".gz"], gzip.compress(b"something else")
    assert "checksum" in refusal("download mnist")
    server.files[name + ".gz"] = good
    assert retina("download mnist") == retina("download mnist --from mine")
    np.testing.assert_array_equal(digits.load_digits("mnist", "test")[0], images)
    np.testing.assert_array_equal(digits.load_digits("mnist", "train")[0], own[:5])
