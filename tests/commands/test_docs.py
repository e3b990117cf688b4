"""The manual's commands and code run as written, only for fewer steps."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from scipy.io import savemat
from support import ROOT, records, retina

from retina_cli import Patient, Recording, tasks
from retina_cli.app import COMMANDS, app
from retina_cli.prosthesis.data.shapes import draw_shapes
from retina_cli.prosthesis.inference.video_writer import grey_writer
from retina_cli.studies.figures import FIGURES

DOCS = ROOT / "docs"
NAMES = ["../README.md", "../CHANGELOG.md", *sorted(page.name for page in DOCS.glob("*.md"))]
PAGES = {name: (DOCS / name).read_text() for name in NAMES}


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page, language="sh"):
    lines = "".join(blocks(page, language)).replace("\\\n", "").replace(" | ", "\n").splitlines()
    return [
        shlex.join(shlex.split(line, comments=True)[1:])
        for line in lines
        if line.startswith("retina ")
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def follow(page, brief_training="", targets="shapes"):
    for command in commands(page):
        command = command.replace("--targets shapes", f"--targets {targets}")
        brief = brief_training.replace(" --steps 3", "") if "solver" in command else brief_training
        retina(command + (brief if command.startswith("train") else ""))


def test_my_patient():
    Path("patient.toml").write_text(blocks("my-patient.md", "toml")[0])
    pictures = draw_shapes(6, 0)
    for number, picture in enumerate(pictures):
        (folder := Path("photos" if number < 4 else "letters")).mkdir(exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.jpg")
    with grey_writer(Path("street.mp4"), (64, 48)) as write:
        write(pictures, np.full(len(pictures), 1 / 30))
    follow("my-patient.md", " --steps 3 --resolution 9", targets="photos/")
    assert np.load("stimuli.npy").shape == (6, 60, 3) and Path("encoder.onnx").exists()


def test_the_filters(trained):
    Path("runs").mkdir()
    Path("runs/solver").symlink_to(trained("solver"))
    Path("photos").mkdir()
    Image.fromarray(draw_shapes(1, 0)[0]).save("photos/shape.png")
    follow("live.md")
    assert Path("plain.csv").read_text() != Path("edges.csv").read_text()
    assert Path("edges.png").exists()


def test_my_recording(recording):
    source = Recording(recording)
    counts = source.responses[:2000]
    savemat(
        "lab.mat",
        {
            "movie": source.frames[:2000],
            "counts": counts,
            "clip": source.frames[2000:],
            "repeats": source.repeats,
        },
    )
    frames, cells = counts.nonzero()
    Path("phy").mkdir()
    np.save("phy/spike_times.npy", 1000 * frames + 500)
    np.save("phy/spike_clusters.npy", cells)
    Path("phy/params.py").write_text("sample_rate = 30000")
    Path("phy/cluster_group.tsv").write_text("cluster_id\tgroup\n0\tgood\n3\tgood\n")
    np.savetxt("onsets.csv", np.arange(2000) / 30)
    np.savez("scan.npz", dff=counts - 0.5, times=(np.arange(2000) + 0.5) / 30)
    follow("my-recording.md", " --steps 3")
    assert np.load("rates.npy").shape == (1000, 4) and Path("report.html").exists()


def test_the_sweep():
    Path("study.toml").write_text(blocks("studies.md", "toml")[0])
    follow("studies.md")
    assert len(list(Path("runs/study").glob("trial-*"))) == 8 and Path("trials.png").exists()


def test_acuity():
    Path("prima.toml").write_text(blocks("acuity.md", "toml")[0])
    follow("acuity.md")
    (record,) = records("acuity")
    stated = re.search(r"\| PRIMA \| ([\d.]+)", PAGES["acuity.md"])[1]
    assert record["logmar"] == pytest.approx(float(stated), abs=0.05)


def test_from_drawings_to_stimuli():
    Path("biphasic.toml").write_text(blocks("drawings.md", "toml")[0])
    follow("drawings.md", " --resolution 9")
    truth, fitted = map(Patient.load, ["data/drawings/truth.toml", "fitted.toml"])
    assert fitted.constants.rho_um == pytest.approx(truth.constants.rho_um, rel=0.08)
    assert Path("fit.png").exists() and Path("rated.toml").exists()


def test_the_python_page():
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["stimuli"].shape == (3, 60) and names["record"]["mse"] > 0


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    group = typer.main.get_command(app)
    for name, *words in map(shlex.split, commands(page, "sh|bash")):
        assert group.commands[name].make_context(name, words).params
    for link in re.findall(r'(?:\]\(|src=")([^)":]+)[)"]', PAGES[page]):
        path, _, anchor = link.partition("#")
        target = (DOCS / page).parent / path if path else DOCS / page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_reference_pages_are_those_that_the_code_gives():
    pages = runpy.run_path(str(DOCS / "reference.py"))["pages"]()
    assert {name: PAGES[name] for name in pages} == pages, "Run `make reference`."


def test_nothing_is_missing_from_the_reference():
    assert [
        name for name in [*COMMANDS, *FIGURES] if f"| `{name}` |" not in PAGES["commands.md"]
    ] == []
    assert [
        name for name in tasks.MODELS if f"`{name}`" not in PAGES["encoders.md"] + PAGES["cells.md"]
    ] == []
