import re
from xml.etree import ElementTree

import numpy as np
import pytest

from retina_cli.core.reporting.charts import Chart, Line
from retina_cli.core.reporting.svg import to_svg


def drawn(y, label="y"):
    """The picture, and the corners of each unbroken piece of its line."""
    chart = Chart("x", label, [Line(np.arange(len(y)), np.array(y, float), "red")])
    root, pieces = ElementTree.fromstring(to_svg(chart, label, 2)), []
    for move, numbers in re.findall(r"(\w)([-\d ]+)", root.find("svg/*[@stroke='red']").get("d")):
        step = {"h": f"{numbers} 0", "v": f"0 {numbers}"}.get(move, numbers)
        pieces += [[]] * (move == "M")
        pieces[-1].append([int(each) for each in step.split()])
    return root, [np.cumsum(piece, axis=0) for piece in pieces]


def test_a_line_meets_its_ticks_and_breaks_at_nan():
    root, (first, second) = drawn([0, 0, 0, 4, np.nan, 2, -2])
    ticks = {text.text: int(text.get("y")) - 15 for text in root.findall("text[@class='end']")}
    assert first[:, 1].tolist() == [ticks["0"], ticks["0"], ticks["4"]]
    assert second[:, 1].tolist() == [ticks["2"], ticks["\N{MINUS SIGN}2"]]
    width = int(root.find("svg").get("width"))
    np.testing.assert_allclose(np.r_[first, second][:, 0] / width * 6, [0, 2, 3, 5, 6], atol=0.01)


@pytest.mark.parametrize(
    "y", [[0, 0], [7], [np.nan, np.nan], [np.inf, 1, 2], [1e-9, 2e-9], [1e6, 1e6 + 2], [-3, -3]]
)
def test_any_values_get_an_axis_and_labels_stay_text(y):
    root, _ = drawn(y, '<b a="&">')
    labels = [text.text for text in root.findall("text[@class='end']")]
    assert len(set(labels)) == len(labels) > 1
    assert root.find("text[@class='up']").text == root.get("aria-label") == '<b a="&">'
