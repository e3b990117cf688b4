import fcntl
import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import refusal, retina, shell, start
from typer.testing import CliRunner

from retina_cli import RetinaError, Simulator
from retina_cli.app import app
from retina_cli.core.storage.npy import save_blocks
from retina_cli.core.storage.outputs import Output


def save(text, force=False):
    with Output(Path("out.txt"), force).writing() as draft:
        draft.path.write_text(text)


def test_force_replaces_the_one_file_whoever_wrote_it():
    Path("out.txt").write_text("my own")
    with pytest.raises(RetinaError, match="--force"):
        save("one")
    assert Path("out.txt").read_text() == "my own"
    save("one", force=True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.txt": "one"}


def test_force_never_replaces_an_input(trained):
    np.save("s.npy", np.ones(81))
    Path("link.npy").symlink_to("s.npy")
    Path("r.jsonl").write_text('{"model": "a", "r": 0.5}')
    Path("photos").mkdir()
    Image.new("L", (8, 8), 99).save("photos/a.png")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for command in (
        "simulate s.npy -o s.npy",
        "simulate s.npy -o link.npy",
        "table r.jsonl -o r.jsonl",
        f"encode '{trained('down')}' photos -o x.npy --preview photos/a.png",
        f"plot gallery '{trained('down')}' --targets photos -o photos/a.png",
    ):
        assert "is an input" in refusal(command + " --force")
    assert "part of the run" in refusal("table r.jsonl --force -o", trained("ln") / "history.csv")
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


def test_a_stream_is_refused_at_its_first_other_block():
    made = []

    def blocks(value):
        for index in range(50):
            made.append(index)
            yield np.full((2, 3), value)

    save_blocks(Output(Path("a.npy")), blocks(1))
    save_blocks(Output(Path("a.npy")), blocks(1))
    made.clear()
    with pytest.raises(RetinaError, match="--force"):
        save_blocks(Output(Path("a.npy")), blocks(2))
    assert made == [0] and (np.load("a.npy") == 1).all()


@pytest.mark.parametrize(
    ("command", "work"),
    [
        ("report -o a.html", "retina_cli.studies.report._section"),
        ("plot curves -o a.png", "retina_cli.studies.figures.curves"),
        ("plot curves -o a.pdf", "retina_cli.studies.figures.curves"),
        ("plot curves -o a.svg", "retina_cli.studies.figures.curves"),
        ("fields -o a.npz", "retina_cli.ganglion.analysis.sources.field_arrays"),
        ("export -o a.onnx", "retina_cli.ganglion.inference.exporting.exportable"),
    ],
)
def test_another_request_is_refused_before_the_work(command, work, trained, monkeypatch):
    assert retina(command, trained("ln")) == retina(command, trained("ln"))
    monkeypatch.setattr(work, None)
    assert "--force" in refusal(command, trained("subunit"))


def test_make_settles_after_an_input_is_touched():
    np.savez("lab.npz", movie=np.ones((50, 4, 4)), counts=np.ones((50, 2)))
    Path("r.jsonl").write_text('{"model": "a", "r": 0.5}')
    Path("Makefile").write_text(
        "all: t.md store\nt.md: r.jsonl\n\tretina table $< -o $@\nstore: lab.npz\n"
        "\tretina import --stimulus $<:movie --response $<:counts --frame-rate 30 -o $@\n"
    )
    shell("make")
    for name in ("t.md", "store"):
        os.utime(name, (1, 1))
    assert shell("make").count("retina") == 2
    assert "retina" not in shell("make")


def test_a_dash_is_standard_output(trained):
    np.save("s.npy", np.ones((2, 81)))
    piped, _ = start("simulate s.npy --resolution 9 -o -", text=False).communicate()
    percepts = np.load(io.BytesIO(piped))
    np.testing.assert_array_equal(percepts, Simulator("paper", 9)(np.ones((2, 81))))
    drawn = CliRunner().invoke(app, ["plot", "curves", "-o", "-", str(trained("ln"))])
    assert Image.open(io.BytesIO(drawn.stdout_bytes)).format == "PNG"
    assert retina("table -o -", stdin='{"r": 1}') == retina("table", stdin='{"r": 1}')
    assert [path.name for path in Path().iterdir()] == ["s.npy"]


def test_locks_as_nfs_gives_them(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    save("one")
    assert Path("out.txt").read_text() == "one"


def test_a_second_writer_is_refused():
    with Output(Path("out.txt")).writing(), pytest.raises(RetinaError, match="Another command"):
        save("two")
