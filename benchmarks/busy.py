"""Two commands on an idle machine and beside busy programs, in seconds."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager

from commands import RETINA
from measure import report

CELL_MODELS = ("convnet", "lstm", "ltc", "cfc")
COMMANDS = {
    "train e2e": "train --model e2e --steps 100 -o e2e",
    "timing": "timing runs",
}
# Each setting has so many busy programs, and this environment.
SETTINGS: dict[str, tuple[int, dict[str, str]]] = {
    "idle": (0, {}),
    "idle, threads spinning": (0, {"GOMP_SPINCOUNT": "300000"}),
    "beside one": (1, {}),
    "beside five": (5, {}),
    "beside five, one thread": (5, {"OMP_NUM_THREADS": "1"}),
}


def seconds(command: str, **environment: str) -> float:
    shutil.rmtree("e2e", ignore_errors=True)  # A finished run would not be trained again.
    start = time.perf_counter()
    words = [RETINA, *command.split()]
    subprocess.run(words, env=os.environ | environment, capture_output=True, check=True)
    return round(time.perf_counter() - start, 1)


@contextmanager
def busy_programs(count: int) -> Iterator[None]:
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        seconds("synth --frames 3000")
        for model in CELL_MODELS:
            seconds(f"train --model {model} --steps 2")
        for case, command in COMMANDS.items():
            seconds(command)  # Fills the cache.
            record: dict[str, object] = {"case": case}
            for setting, (count, environment) in SETTINGS.items():
                with busy_programs(count):
                    record[setting] = seconds(command, **environment)
            report(record)


if __name__ == "__main__":
    main()
