"""From files to shapes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage.draw import ellipse
from skimage.measure import regionprops
from support import refusal

from retina_cli import Patient
from retina_cli.prosthesis.fitting.drawings import read_drawings
from retina_cli.prosthesis.fitting.ink import find_ink, read_picture

SCREEN = np.array([60.0, 45])
MASK = np.zeros((450, 600), bool)
MASK[ellipse(175, 200, 15, 45, rotation=np.radians(30))] = True
# It lies left of and above the middle, and rises to the right.
SHAPE = [-9.95, 4.95, np.log(np.pi * 1.5 * 4.5), np.log(3), np.radians(30)]


def shape_of(picture, name="drawing.png"):
    picture.save(name)
    return find_ink(read_picture(Path(name)), SCREEN).shape(SCREEN)


def coloured(mask, ink, paper):
    return Image.fromarray(np.where(mask[..., None], ink, paper).astype(np.uint8))


def outline(gap=0):
    inner, outer = np.zeros((2, *MASK.shape), bool)
    outer[ellipse(175, 200, 18, 48, rotation=np.radians(30))] = True
    inner[ellipse(175, 200, 12, 42, rotation=np.radians(30))] = True
    inner[:175, 200 : 200 + gap] = True
    return outer & ~inner


def specked():
    mask = MASK.copy()
    mask[400:403, 500:503] = True
    return mask


def see_through():
    """Its paper is transparent by a key, and hardly darker than its ink."""
    picture = Image.fromarray(100 + 5 * MASK.astype(np.uint8))
    picture.info["transparency"] = 100
    return picture


PICTURES = {
    "white on black": Image.fromarray(MASK),
    "black on white": Image.fromarray(~MASK),
    "zeros and ones": Image.fromarray(MASK.astype(np.uint8)),
    "16 bits": Image.fromarray(MASK.astype(np.uint16) * 60_000),
    "yellow on white": coloured(MASK, (255, 255, 0), (255, 255, 255)),
    "black on nothing": coloured(MASK, (0, 0, 0, 255), (0, 0, 0, 0)),
    "grey on nothing": see_through(),
    "outline": Image.fromarray(outline()),
    "open outline": Image.fromarray(~outline(gap=7)),
    "speck": Image.fromarray(specked()),
}


@pytest.mark.parametrize("name", PICTURES)
def test_every_way_to_draw_an_ellipse_gives_its_shape(name):
    np.testing.assert_allclose(shape_of(PICTURES[name]), SHAPE, atol=0.03)


def test_a_lossy_picture_gives_it_too():
    np.testing.assert_allclose(shape_of(Image.fromarray(~MASK), "drawing.jpg"), SHAPE, atol=0.03)


def test_parts_count_together_as_scikit_image_has_it():
    picture = Image.new("L", (600, 450))
    for box in [(100, 100, 140, 120), (170, 130, 200, 170)]:
        ImageDraw.Draw(picture).ellipse(box, 255)
    (region,) = regionprops((np.asarray(picture) > 0).astype(int))
    expected = np.log([region.area / 100, region.axis_major_length / region.axis_minor_length])
    np.testing.assert_allclose(shape_of(picture)[2:4], expected, atol=0.005)


def test_a_drawing_that_leaves_the_screen_has_no_size():
    assert np.isnan(shape_of(Image.fromarray(MASK[:, 190:]))).tolist() == [0, 0, 1, 1, 0]


def test_a_table_of_shapes_as_a_spreadsheet_saves_it():
    rows = [
        "Electrode;Area_deg2;Eccentricity;Orientation_deg",
        "a01;2,5;0,6;90",
        "B2;4;;",
        "C3;1;0;0",
    ]
    Path("shapes.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    drawings = read_drawings(Path("shapes.csv"), Patient(implant="ArgusII"), None)
    assert drawings.electrodes.tolist() == [0, 11, 22]
    np.testing.assert_allclose(
        drawings.shapes[0], [np.nan, np.nan, *np.log([2.5, 1.25]), np.pi / 2]
    )


@pytest.mark.parametrize(("heading", "meant"), [("orientation", "orientation_deg"), ("X", "x_deg")])
def test_a_misnamed_column_is_not_passed_over(heading, meant):
    Path("shapes.csv").write_text(f"electrode,area_deg2,date,{heading}\nA1,2,,1\nA2,2,,1\nA3,2,,1")
    assert f"{heading!r}. If that is {meant}" in refusal("fit shapes.csv --patient paper")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Z9,good.png", "line 4: Unknown electrode 'Z9'"),
        ("A3,gone.png", "line 4: there is no picture gone.png"),
        ("A3,blank.png", "line 4: the picture is blank"),
        ("A3,small.png", "line 4: small.png is 300x450, and the first picture is 600x450"),
        ("A3,drawings.csv", "line 4: Cannot read drawings.csv as a picture"),
        ("A2,good.png", "Too few drawings"),
    ],
)
def test_bad_input_is_named_with_its_row(row, cause):
    for name, mask in {"good": MASK, "blank": MASK & False, "small": MASK[:, :300]}.items():
        Image.fromarray(mask).save(f"{name}.png")
    Path("drawings.csv").write_text(f"electrode,file\nA1,good.png\nA2,good.png\n{row}\n")
    assert cause in refusal("fit drawings.csv --patient paper --screen-deg 60 45 -o fitted.toml")
    assert not Path("fitted.toml").exists()
