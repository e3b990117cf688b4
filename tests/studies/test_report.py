import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import records, refusal, retina

from retina_cli import import_recording, train
from retina_cli.core.settings import Settings
from retina_cli.ganglion.data.writing import RecordingSource, Trial, write_recording
from retina_cli.ganglion.evaluation.figures.traces import Responses
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.runs import CellRun

NAMES = ["u10", "deaf", "<script>$x^$", "u9"]
# Appended to a copy of the page, to say how the browser laid it out and sorted it.
PROBE = """onload = () => {
  const table = document.querySelector(".sortable");
  const click = title => {
    [...table.querySelectorAll("button")].find(each => each.textContent == title).click();
    return [...table.tBodies[0].rows].map(row => row.cells[0].textContent);
  };
  const sorted = ["latency (ms)", "latency (ms)", "cell"].map(click);
  table.querySelector("tbody tr:last-child a").click();
  document.title = JSON.stringify({
    sorted,
    opened: document.querySelector(":target h4").firstChild.textContent.trim(),
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    fetched: performance.getEntriesByType("resource").length})}"""


def run_on(folder, shape):
    """Cells that answer after 200, no, 100 and 50 ms, with two test trials and unknown bins."""
    random = np.random.default_rng(0)

    def trial(length):
        movie = 255 * random.integers(0, 2, (length, *shape), np.uint8)
        light = movie[:, 0, 0] / 127.5 - 1
        drives = np.c_[-np.roll(light, 4), 0 * light, np.roll(light, 2), -np.roll(light, 1)]
        counts = random.poisson(np.exp(drives)).astype(np.float32)
        counts[100:110, 0] = np.nan
        return Trial(length, movie.__getitem__, counts.__getitem__)

    source = RecordingSource(
        [trial(3000)], 20, "counts", [trial(200), trial(200)], cells=NAMES, pixel_um=40
    )
    store = write_recording(folder / "lab.zarr", Settings(), lambda: source, False)
    return train("ln", folder / "<script>$y^$", data=store)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("report"), (4, 5))


@pytest.fixture(scope="module")
def report(run, trained):
    path = retina("report -o", run.parent / "report.html", run, trained("down"))
    return Path(path.strip()).read_text()


def hash_of(script):
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def pages(report):
    return re.findall(r'<section class="page".*?</section>', report, re.DOTALL)


def test_the_report_is_self_contained_and_names_stay_text(report):
    (script,) = re.findall(r"<script>(.*?)</script>", report, re.DOTALL)
    assert f"script-src {hash_of(script)};" in report and report.count("<script") == 1
    assert "&lt;script&gt;$x^$" in report and "&lt;script&gt;$y^$" in report
    links = set(re.findall(r'(?:src|href)="([^"]*)', report))
    places = {f"#{name}" for name in re.findall(r' id="([^"]*)', report)}
    assert {link[:5] for link in links - places} == {"data:"}
    assert "no stimulus" in report and "pulse2percept 0.11" in report


def test_each_cell_has_a_page_with_the_numbers_of_fields_and_eval(report, run):
    expected = records("fields --types", run), records("eval --per-cell", run)
    for page, about, scores in zip(pages(report), *expected, strict=True):
        shown = dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page))
        assert f"Cell {html.escape(about['cell'])} " in page
        assert (shown.get("type"), shown["r"]) == (about["type"], f"{scores['r']:.4f}")
        if about["cell"] == "deaf":
            assert "No receptive field" in page and page.count("<figure>") == 1
        else:
            assert float(shown["size (µm)"]) == pytest.approx(about["sigma_um"], rel=0.01)
            assert page.count("<figure>") == 4 and "x (µm)" in page


def test_no_line_joins_trials_or_crosses_unknown_bins(run):
    (entry,) = ScoredFrames.for_runs([CellRun.load(run)], None, "cpu")
    responses = Responses({"ln": entry})
    recorded, predicted = responses.chart(0, responses.rows_for([0])).lines

    def stretches(line):
        pieces = np.ma.clump_unmasked(np.ma.masked_invalid(line.y))
        return [(20 * line.x[piece][[0, -1]]).round(1).tolist() for piece in pieces]

    skip = entry.skip
    assert stretches(predicted) == [[skip, 199], [200 + skip, 399]]
    assert stretches(recorded)[:3] == [[skip - 0.5, 99.5], [109.5, 199.5], [199.5 + skip, 299.5]]


def test_a_bleached_trace_is_drawn_with_its_prediction():
    movie = np.random.default_rng(0).integers(256, size=(1500, 2, 2), dtype=np.uint8)
    trace = np.roll(movie[:, 0, 0], 2) / 255 + 100 - 5 * (np.arange(1500) >= 1350)
    run = train("ln", data=import_recording("r", movie, trace, 20, units="trace"))
    responses = Responses({"ln": ScoredFrames.for_runs([CellRun.load(run)], None, "cpu")[0]})
    recorded, predicted = responses.chart(0, responses.rows_for([0])).lines
    np.testing.assert_allclose(predicted.y, recorded.y[::2], atol=0.1)
    assert "shifted" in responses.note


def test_a_full_field_recording_gets_no_mosaic(tmp_path):
    run = run_on(tmp_path, (1, 1))
    report = Path(retina("report", run).strip()).read_text()
    assert "Mosaic" not in report and "Time courses of the cell types" in report
    assert pages(report)[0].count("<figure>") == 3 and "size (" not in report
    for source in (run, tmp_path / "lab.zarr"):
        assert "full-field" in refusal("plot mosaic", source)
    assert retina("plot cells", run)


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_report_in_a_browser(report, tmp_path):
    """The page's own script runs under the page's own policy, to which only the probe is added."""
    allowed = report.replace("script-src ", f"script-src {hash_of(PROBE)} ")
    Path("probed.html").write_text(f"{allowed}<script>{PROBE}</script>")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom --window-size=500,900"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    page = subprocess.run(
        [
            "chromium",
            *flags.split(),
            f"--user-data-dir={tmp_path}/profile",
            (tmp_path / "probed.html").as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    slow, deaf, medium, fast = NAMES
    assert json.loads(html.unescape(re.search("<title>(.*)</title>", page)[1])) == {
        "sorted": [
            [fast, medium, slow, deaf],
            [slow, medium, fast, deaf],
            [medium, deaf, fast, slow],
        ],
        "opened": f"Cell {slow}",
        "broken": 0,
        "overflows": False,
        "fetched": 0,
    }
