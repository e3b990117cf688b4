"""Raw frames on standard input."""

import io
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import av
import numpy as np
import pandas as pd
import pytest
from support import refusal, retina, start

from retina_cli import TrainedEncoder
from retina_cli import __main__ as program
from retina_cli.prosthesis.inference.trained import Feed

COARSE = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
COLOUR = COARSE.repeat(8, axis=1).repeat(8, axis=2)[:, :, :62]
GREY = COARSE[..., 0]
LIVE = "encode --size 8x6"


@pytest.fixture
def expected(trained):
    return TrainedEncoder(trained("down")).encode(GREY)


@pytest.mark.parametrize(
    ("pix_fmt", "stored"),
    [
        ("gray", "gray"),
        ("rgb24", "bgr0"),
        ("bgr24", "bgr0"),
        ("yuv420p", "yuv420p"),
        ("yuyv422", "yuv422p"),
        ("nv12", "yuv420p"),
    ],
)
def test_live_frames_give_what_a_lossless_file_gives(trained, pix_fmt, stored):
    pictures = [av.VideoFrame.from_ndarray(np.ascontiguousarray(each), "rgb24") for each in COLOUR]
    frames = [picture.reformat(format=pix_fmt) for picture in pictures]
    raw = b"".join(frame.to_ndarray().tobytes() for frame in frames)
    with av.open("clip.mkv", "w") as file:
        stream = file.add_stream("ffv1", rate=30, width=62, height=48, pix_fmt=stored)
        for frame in [*frames, None]:
            file.mux(stream.encode(frame))
    options = "encode --filter contrast,invert --filter edges"
    retina(f"{options} -o file.npy", trained("down"), "clip.mkv")
    live = f"{options} --size 62x48 --pix-fmt {pix_fmt} -o -"
    table = pd.read_csv(io.StringIO(retina(live, trained("down"), "-", stdin=raw)))
    assert table.frame.tolist() == [0, 1, 2] and table.iloc[:, 2:].to_numpy().max() > 0
    np.testing.assert_allclose(table.iloc[:, 2:], np.load("file.npy"), atol=1e-5)


def test_each_row_comes_before_the_next_frame_and_a_closed_pipe_ends_quietly(trained, expected):
    command = f"{LIVE} -o - --preview p.gif"
    with start(command, trained("down"), "-", stdin=PIPE, text=False, bufsize=0) as process:
        assert process.stderr.readline() == b"Ready for gray frames of 8x6.\n"
        for number in range(2):
            process.stdin.write(GREY[number].tobytes())
            if not number:
                assert process.stdout.readline().startswith(b"source,frame,A1,")
            row = process.stdout.readline().split(b",")
            np.testing.assert_allclose(list(map(float, row[2:])), expected[number], atol=1e-5)
        process.stdout.close()
        process.stdin.write(GREY[2].tobytes())
        assert process.stderr.read() == b"" and process.wait() == 1
    assert Path("p.gif").exists()


def test_a_file_grows_and_ctrl_c_lets_the_last_stimulus_in(trained, expected, monkeypatch):
    encode, lengths = Feed.__call__, []

    def interrupted(feed, targets, follows):
        assert follows.tolist() == [True]
        if Path("s.npy").stat().st_size:
            lengths.append(len(np.load("s.npy")))
        if lengths == [0, 1]:
            signal.raise_signal(signal.SIGINT)
        return encode(feed, targets, follows)

    monkeypatch.setattr(Feed, "__call__", interrupted)
    for hook in ("excepthook", "unraisablehook"):  # The program's own handler replaces these.
        monkeypatch.setattr(sys, hook, getattr(sys, hook))
    before = signal.signal(signal.SIGINT, program._interrupt)
    try:
        command = f"{LIVE} -o s.npy --preview p.mp4"
        retina(command, trained("down"), "-", stdin=GREY.tobytes(), code=130)
    finally:
        signal.signal(signal.SIGINT, before)
    np.testing.assert_allclose(np.load("s.npy"), expected[:2], atol=1e-5)
    with av.open("p.mp4") as file:
        assert len(list(file.decode(video=0))) == 2


def test_a_cut_or_empty_input_loses_nothing(trained, expected):
    run, raw = trained("down"), GREY.tobytes()
    assert "No frame came" in refusal(f"{LIVE} -o s.csv", run, "-", stdin=b"")
    assert not Path("s.csv").exists()
    message = refusal(f"{LIVE} -o s.csv", run, "-", stdin=raw[:-1])
    assert "47 bytes into a frame of 48, after 2 whole" in message
    assert "--force" in refusal(f"{LIVE} -o s.csv", run, "-", stdin=raw)
    assert "No frame came" in refusal(f"{LIVE} -o s.csv --force", run, "-", stdin=b"")
    np.testing.assert_allclose(pd.read_csv("s.csv").iloc[:, 2:], expected[:2], atol=1e-5)
    assert retina(f"{LIVE} -o s.csv --force", run, "-", stdin=raw) == "s.csv\n"
    assert len(pd.read_csv("s.csv")) == 3


@pytest.mark.parametrize("raw", [GREY.tobytes(), b"d" * 5000, b"\xc8" * 48, bytes(48)], ids=len)
def test_frames_are_not_taken_for_paths(trained, raw):
    assert "give --size" in refusal("encode -o s.npy", trained("down"), "-", stdin=raw)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("- --size 640", "WIDTHxHEIGHT"),
        ("- --size 0x4", "WIDTHxHEIGHT"),
        ("a.mp4 --size 8x6", "only INPUT"),
        ("a.mp4 --pix-fmt gray", "Give --size"),
        ("- --size 8x6 --pix-fmt grey", "Did you mean 'gray'"),
        ("- --size 7x6 --pix-fmt nv12", "even --size"),
        ("- --size 8x6 --preview -", "file name"),
        ("a.mp4 --filter edge", "Did you mean 'edges'"),
    ],
)
def test_bad_usage(trained, words, message):
    assert message in refusal("encode -o s.npy", trained("down"), *words.split(), code=2)
