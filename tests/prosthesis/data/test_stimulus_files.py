from pathlib import Path

import av
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence
from support import refusal, retina

from retina_cli import Simulator, TrainedEncoder
from retina_cli.prosthesis.data.framing import Frame, read_targets

PICTURES = np.random.default_rng(0).integers(256, size=(3, 16, 16), dtype=np.uint8)


def test_rows_name_their_source_and_simulate_reads_them(trained):
    np.save("stack.npy", PICTURES[:2])
    Image.fromarray(PICTURES[2]).save("=a, b.png")
    for output in ("s.csv", "s.npy"):
        retina(f"encode -o {output}", trained("down"), "stack.npy", "=a, b.png")
    table = pd.read_csv("s.csv")
    assert table.source.tolist() == ["stack.npy", "stack.npy", "'=a, b.png"]
    assert table.frame.tolist() == [0, 1, 0]
    table.iloc[:, :1:-1].to_csv("reversed.csv", index=False)
    table.to_csv("german.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    expected = Simulator("paper", 9)(np.load("s.npy"))
    for name in ("s", "reversed", "german"):
        retina(f"simulate {name}.csv -o {name}-seen.npy --resolution 9")
        np.testing.assert_allclose(np.load(f"{name}-seen.npy"), expected, atol=1e-5)
    table.drop(columns="B2").to_csv("fewer.csv")
    assert "no column for B2." in refusal("simulate fewer.csv -o p.npy")
    table.replace("'=a, b.png", "Total").to_csv("summed.csv")
    assert "row of totals" in refusal("simulate summed.csv -o p.npy")
    table.assign(J1=0).to_csv("more.csv")
    assert "lacks: J1." in refusal("simulate more.csv -o p.npy")


def test_samples_are_numbered(trained):
    np.save("stack.npy", PICTURES[:2])
    retina("encode -o s.csv --samples 2", trained("cinn"), "stack.npy")
    table = pd.read_csv("s.csv", index_col=["frame", "sample"])
    assert list(table.index) == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize("preview", ["p.mp4", "p.gif"])
def test_a_preview_keeps_the_timing_of_each_input(trained, preview):
    first, *rest = map(Image.fromarray, PICTURES)
    first.save("a.gif", save_all=True, append_images=rest, duration=[1000, 40, 700])
    first.save("b.png")
    for _ in range(2):  # A repeat must give the same file, or it is refused.
        retina(f"encode -o s.npy --preview {preview}", trained("down"), "a.gif", "b.png", "a.gif")
    if preview == "p.gif":
        with Image.open(preview) as image:
            shown = [page.info["duration"] for page in ImageSequence.Iterator(image)]
    else:
        with av.open(preview) as file:
            shown = np.diff([*(f.time for f in file.decode(video=0)), file.duration / 1e6]) * 1000
        # A second reader, since the preview was written with the first.
        assert next(imageio_ffmpeg.read_frames(preview))["duration"] == pytest.approx(3.58)
    np.testing.assert_allclose(shown, [1000, 40, 700, 100, 1000, 40, 700])


def test_an_integer_array_is_a_mask_only_as_a_whole(trained):
    encoder, mask = TrainedEncoder(trained("down")), PICTURES > 127
    np.testing.assert_array_equal(encoder.encode(mask.astype(int)), encoder.encode(mask))
    stack = np.ones((5, 1024, 1024), np.uint8)
    np.save("mask.npy", stack)
    stack[-1] = 255
    np.save("fade.npy", stack)
    (block,) = read_targets([Path("mask.npy"), Path("fade.npy")], Frame(2))
    np.testing.assert_allclose(block.placed[:, 0, 0], [1] * 5 + [1 / 255] * 4 + [1], rtol=1e-4)
