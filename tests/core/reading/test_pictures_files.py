from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from retina_cli import RetinaError
from retina_cli.core.reading.movies import is_picture_source, open_picture_movie, source_files
from retina_cli.core.reading.pictures import read_grey

LIGHT = np.array([[1, 0, 0.2, 0.4, 0.6], [0.8, 0.2, 0, 1, 0.4]])
BYTES = (255 * LIGHT).round().astype("u1")
WORDS = BYTES.astype("u2") * 257
TWELVE = (4095 * LIGHT).round().astype("u2")
RAMP = np.tile(np.arange(256, dtype="u2")[::-1], (3, 1))


def grey(name):
    return np.concatenate([block.frames for block in read_grey(Path(name), 99)])


@pytest.mark.parametrize(
    ("values", "tags"),
    [
        (TWELVE, {"bitspersample": 12}),
        (TWELVE, {"extratags": [(281, "H", 1, 4095)]}),
        (WORDS, {"byteorder": ">", "compression": "lzw"}),
        (65535 - WORDS, {"photometric": "miniswhite"}),
        ((32767 * LIGHT).round().astype("i2"), {}),
        ((WORDS.astype(int) - 32768).astype("i2"), {}),
        (BYTES.astype("i4"), {}),
        (BYTES.astype("i2") - 99, {"extratags": [(340, "h", 1, -99), (341, "h", 1, 156)]}),
        (255 - BYTES, {"photometric": "palette", "colormap": RAMP * 257}),
        (255 - BYTES, {"photometric": "palette", "colormap": RAMP * 256}),
        (np.stack([WORDS] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.dstack([0 * BYTES] * 3 + [255 - BYTES]), {"photometric": "separated"}),
        (np.dstack([0 * BYTES + 255] * 3 + [BYTES]), {"extrasamples": ["unassalpha"]}),
        (np.dstack([BYTES] * 4), {"extrasamples": ["assocalpha"]}),
    ],
)
def test_a_tiff_has_the_range_that_it_declares(values, tags):
    tifffile.imwrite("a.tif", values, **tags)
    np.testing.assert_allclose(grey("a.tif"), [LIGHT], atol=1e-3)
    movie = open_picture_movie(Path("a.tif"))
    np.testing.assert_allclose(np.interp(movie[:], movie.levels, (0, 1)), [LIGHT], atol=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_a_png(orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(BYTES).save("a.png", exif=exif)
    tifffile.imwrite("a.tif", BYTES, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(grey("a.tif"), grey("a.png"))


def test_a_thumbnail_is_no_frame():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(BYTES[:1, :2], subfiletype=1)
        file.write(BYTES)
    np.testing.assert_allclose(grey("a.tif"), [LIGHT], atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True, "truncate": True}, {"compression": "lzw"}]
)
def test_a_stack_is_read_whole_or_refused(options):
    stack = np.random.default_rng(0).integers(65536, size=(9, 20, 30), dtype="u2")
    tifffile.imwrite(path := Path("a.tif"), stack, **options)
    movie = open_picture_movie(path)
    assert (movie.order, movie.levels, movie.frame_times) == ("thw", (0, 65535), None)
    np.testing.assert_array_equal(movie[:], stack)
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(RetinaError, match=r"Cannot read a\.tif"):
        open_picture_movie(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "a.bmp", "a.gif"])
@pytest.mark.parametrize("dtype", ["u1", bool])
def test_a_mask_is_black_and_white(name, dtype):
    Image.fromarray((LIGHT > 0.5).astype(dtype)).save(name)
    np.testing.assert_array_equal(grey(name), [LIGHT > 0.5])


def test_the_dark_start_of_a_long_stack_is_no_mask():
    stack = np.ones((5, 1024, 1024), "u1")
    stack[-1] = 255
    tifffile.imwrite("a.tif", stack)
    np.testing.assert_allclose(grey("a.tif")[:, 0, 0], [1 / 255] * 4 + [1])


def test_a_colour_png_keeps_16_bits():
    colours = np.dstack([TWELVE, WORDS, TWELVE // 3])
    Path("a.png").write_bytes(imagecodecs.png_encode(colours))
    np.testing.assert_array_equal(open_picture_movie(Path("a.png"))[0], colours)


def test_a_gif_gives_its_times():
    first, *rest = (Image.fromarray(np.roll(BYTES, n)) for n in range(3))
    first.save("a.gif", save_all=True, append_images=rest, duration=[1000, 50, 200])
    movie = open_picture_movie(Path("a.gif"))
    np.testing.assert_allclose(movie.frame_times, [0, 1, 1.05])
    np.testing.assert_array_equal(movie[:], [np.roll(BYTES, n) for n in range(3)])


def test_a_folder_is_read_in_natural_order_through_links(capsys):
    names = ["in/1.pgm", "in/2.jfif", "in/10.avif", "in/linked/f9.png", "in/linked/F11.png"]
    Path("in").mkdir()
    Path("elsewhere").mkdir()
    Path("in/linked").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../in")
    Path("in/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    for index, name in enumerate(names):
        Image.new("L", (8, 6), 40 * index).save(name)
    assert is_picture_source(Path("in")) and source_files(Path("in")) == list(map(Path, names))
    np.testing.assert_allclose(open_picture_movie(Path("in"))[:, 0, 0], 40 * np.arange(5), atol=2)
    assert capsys.readouterr().err.count("phone.heic (a HEIC picture)") == 1
    Image.new("L", (6, 8)).save("in/3.png")
    with pytest.raises(RetinaError, match=r"3\.png has 6x8 .* in/1\.pgm has 8x6"):
        open_picture_movie(Path("in"))


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.csv", b"1,2\n", "a table"),
        ("a.mp4", b"\x93NUMPY\x01", "a .npy file"),
        ("a.jpg", b"\0\0\0\x18ftypheic", "a HEIC picture"),
        ("a.png", b"", "empty"),
    ],
)
def test_a_file_of_another_kind_is_called_by_it(name, content, kind):
    Path(name).write_bytes(content)
    with pytest.raises(RetinaError, match=f"{name} is {kind}"):
        grey(name)
