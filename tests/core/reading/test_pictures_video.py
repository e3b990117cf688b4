from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from retina_cli import RetinaError
from retina_cli.core.reading.movies import open_picture_movie
from retina_cli.core.reading.pictures import read_grey

GREY = np.kron(np.array([[255, 20, 90], [0, 160, 40]], np.uint8), np.ones((16, 16), np.uint8))
RGB = np.dstack([GREY] * 3)


def save(name, frames, codec="libx264", form="yuv420p", times=None, prepare=None, **options):
    """`times` are in milliseconds."""
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, 25, {"crf": "4"} if codec.startswith("lib") else {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = form
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, values in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(values, "rgb24" if values.shape[2] == 3 else "rgba")
            if times:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def assert_shows(path, expected, tolerance=4):
    movie = open_picture_movie(path)
    assert movie.order == "thw"
    np.testing.assert_allclose(movie[0] / movie.levels[1] * 255, expected, atol=tolerance)
    np.testing.assert_allclose(next(read_grey(path, 99)).frames[0] * 255, expected, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "codec", "form", "tolerance"),
    [
        ("limited.mp4", "libx264", "yuv420p", 4),
        ("limited.avi", "libx264", "yuv420p", 4),
        ("full.avi", "mjpeg", "yuvj420p", 4),
        ("deep.mkv", "ffv1", "yuv420p10le", 2),
        ("grey.mkv", "ffv1", "gray", 0.01),
        ("rgb.mov", "png", "rgb24", 0.01),
    ],
)
def test_grey_content_keeps_its_values_and_rate(name, codec, form, tolerance):
    path = save(name, [RGB] * 9, codec, form)
    assert_shows(path, GREY, tolerance)
    np.testing.assert_allclose(open_picture_movie(path).frame_times, np.arange(9) / 25)


def test_limited_range_runs_from_16_to_235():
    planes = bytes([16] * 128 + [235] * 128 + [128] * 128)
    Path("a.y4m").write_bytes(b"YUV4MPEG2 W16 H16 F25:1 C420 XCOLORRANGE=LIMITED\nFRAME\n" + planes)
    assert_shows(Path("a.y4m"), np.repeat([0, 255], 128).reshape(16, 16), 0.01)


@pytest.mark.parametrize("name", ["phone.mp4", "phone.mkv"])
def test_uneven_frames_keep_their_times(name):
    times = [0, 31, 66, 70, 900, 933, 960]
    movie = open_picture_movie(save(name, [RGB] * 7, times=times))
    np.testing.assert_allclose(movie.frame_times * 1000, times)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_as_its_matrix_says(turns, mirrored):
    path = save(
        "a.mp4", [RGB], prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored)
    )
    assert_shows(path, np.rot90(GREY, turns)[:, :: -1 if mirrored else 1])


def test_wide_pixels_are_made_square():
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    movie = open_picture_movie(save("a.mp4", [RGB], prepare=widen))
    assert movie.shape == (1, 32, 96)
    np.testing.assert_allclose(movie[0][8::16, 16::32], GREY[::16, ::16], atol=4)


@pytest.mark.parametrize(
    ("name", "codec", "form"), [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_what_is_transparent_is_black(name, codec, form):
    assert_shows(save(name, [np.dstack([np.full_like(RGB, 255), GREY])] * 2, codec, form), GREY)


def test_colour_that_starts_late_is_kept():
    frames = [RGB, RGB // 2, RGB * np.uint8([1, 0, 0]), RGB]
    movie = open_picture_movie(save("a.mov", frames, "png", "rgb24"))
    assert (movie.order, movie.levels) == ("thwk", (0, 255))
    np.testing.assert_array_equal(movie[:], frames)
    flat = np.full_like(RGB, (200, 40, 90))
    np.testing.assert_allclose(open_picture_movie(save("a.mp4", [flat]))[0], flat, atol=4)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_video_that_is_cut_off_is_refused(name, share):
    noise = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    path = save(name, noise, **({"movflags": "faststart"} if name == "a.mp4" else {}))
    assert len(open_picture_movie(path)) == 60
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(RetinaError, match="cut off"):
        open_picture_movie(path)
