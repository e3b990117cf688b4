import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Listener
from pathlib import Path

from support import EXAMPLES, invoke, shell

# Stands in for the program, and hands its command to the test, which has the libraries loaded.
RELAY = """
import sys
from multiprocessing.connection import Client

request = sys.argv[1:], sys.stdin.read()
(test := Client("commands", "AF_UNIX")).send(request)
code, output, messages = test.recv()
sys.stdout.write(output)
sys.stderr.write(messages)
sys.exit(code)
"""


def make(example, *words):
    Path("retina.py").write_text(RELAY)
    options = "--no-print-directory", "-j2", f"RETINA='{sys.executable}' -I -S retina.py"
    with ThreadPoolExecutor() as pool, Listener("commands", "AF_UNIX", backlog=8) as listener:
        made = pool.submit(shell, "make", *options, "-f", EXAMPLES / example / "Makefile", *words)
        made.add_done_callback(lambda _: Client("commands", "AF_UNIX").send(None))
        while True:
            with listener.accept() as relay:
                if (request := relay.recv()) is None:
                    return made.result()
                result = invoke(*request)
                relay.send((result.exit_code, result.stdout, result.stderr))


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
    assert "424,066" in Path("table2.md").read_text()
    assert "retina" not in make("table2", *words)
    assert "--direction stimulus-to-percept" in make("table2", "-n", "SIZE=full")


def test_the_ganglion_makefile():
    words = (
        "table1.md",
        "MODELS=cfc",
        "FRAMES=600",
        "TRAINING=--preset paper --seeds 2 --steps 2 --batch-size 32",
    )
    make("ganglion", *words)
    assert "47,496" in Path("table1.md").read_text()
    assert "retina" not in make("ganglion", *words)
    assert make("ganglion", "-n", "SIZE=full").count("train --model") == 3 * (16 + 3) + 2
