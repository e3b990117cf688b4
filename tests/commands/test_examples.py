from pathlib import Path

from support import EXAMPLES, shell


def make(example, *words):
    return shell(
        "make", "--no-print-directory", "-j2", "-f", EXAMPLES / example / "Makefile", *words
    )


def test_the_pipeline():
    table = shell(
        EXAMPLES / "pipeline.sh", "--steps", "2", "--hidden", "8", PAIRS="500", RESOLUTION="9"
    )
    assert [line.split("|")[1].strip() for line in table.splitlines()[2:]] == [
        "no stimulus",
        "cinn",
    ]


def test_the_table_2_makefile():
    words = ("table2.md", "MODELS=down cinn", "RESOLUTIONS=9", "PAIRS=500", "TRAINING=--steps 2")
    make("table2", *words)
    assert "1,936,710" in Path("table2.md").read_text()
    assert "retina" not in make("table2", *words)
    assert "--direction stimulus-to-percept" in make("table2", "-n", "SIZE=full")


def test_the_ganglion_makefile():
    words = ("table1.md", "MODELS=cfc", "FRAMES=600", "TRAINING=--seeds 2 --steps 2")
    make("ganglion", *words)
    assert "47,496" in Path("table1.md").read_text()
    assert "retina" not in make("ganglion", *words)
    assert make("ganglion", "-n", "SIZE=full").count("train --model") == 3 * (16 + 3) + 2
