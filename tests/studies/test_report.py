import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import retina

# Appended to a copy of the page, to say how the browser laid it out.
PROBE = """<script>onload = () => document.title = JSON.stringify({
  drawn: [...document.images].filter(image => image.naturalWidth).length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  fetched: performance.getEntriesByType("resource").length,
  scripts: document.scripts.length})</script>"""


@pytest.fixture
def report(trained):
    shutil.copytree(trained("subunit"), "runs/<script>$x^$")
    shutil.copytree(trained("down"), "runs/down")
    return Path(retina("report").strip()).read_text()


def test_the_report_is_self_contained_and_names_stay_text(report):
    assert "<script" not in report and "&lt;script&gt;$x^$" in report
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', report)} == {"data:"}
    assert "no stimulus" in report and "(synthetic)" in report and "pulse2percept 0.11" in report


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_report_in_a_browser(report, tmp_path):
    Path("probed.html").write_text(re.sub(r"<meta http-equiv[^>]*>", "", report) + PROBE)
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
    assert '<title>{"drawn":5,"overflows":false,"fetched":0,"scripts":1}' in page
