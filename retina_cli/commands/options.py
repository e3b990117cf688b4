"""Options that commands share, and their conventions for standard input and output."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from retina_cli.core.errors import RetinaError

if TYPE_CHECKING:
    from retina_cli.core.reporting.records import Record
    from retina_cli.core.storage.outputs import Output
    from retina_cli.core.storage.runs import Run

STDIN = Path("-")
LONGEST_PATH = 4096

OutputFolder = Annotated[Path, Option("--output", "-o", help="Where to write.")]
OptionalFolder = Annotated[Path | None, Option("--output", "-o", help="Where to write.")]
OutputFile = Annotated[Path, Option("--output", "-o", help="The file, or - for standard output.")]
OptionalFile = Annotated[
    Path | None, Option("--output", "-o", help="The file, or - for standard output.")
]
Force = Annotated[bool, Option("--force", help="Replace what is at the output.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, help="Seed for everything random.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where the heavy work runs.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]
PatientSource = Annotated[
    str, Option(metavar="paper|FILE", help="The paper's patient, or a TOML file.")
]
Resolution = Annotated[int, Option(help="Pixels along each side of the field.")]
OneRun = Annotated[Path, Argument(metavar="RUN", help="A run, or - to read its path.")]
Runs = Annotated[
    list[Path] | None,
    Argument(metavar="[RUN...]", help="Runs, folders of runs, or - to read paths. Default: runs/"),
]
AsTable = Annotated[bool, Option("--table", help="Print a table, not JSON Lines.")]
Targets = Annotated[
    str | None, Option(help="Encoders: mnist-5k (default), mnist, shapes, a folder or a .npy file.")
]
Limit = Annotated[int | None, Option(min=1, help="Encoders: use only the first so many targets.")]
Refine = Annotated[
    int,
    Option(min=0, metavar="ROUNDS", help="Encoders: improve each stimulus through the simulator."),
]
Exact = Annotated[
    bool, Option("--exact", help="Encoders: allow for no faults, and no doubt about the patient.")
]
OtherPatient = Annotated[
    str | None,
    Option(metavar="paper|FILE", help="Encoders: score on this patient, not on the run's own."),
]
OtherResolution = Annotated[
    int | None, Option(help="Encoders: score at so many pixels a side, not at the run's own.")
]
ScreenSize = Annotated[
    tuple[float, float] | None,
    Option(metavar="WIDTH HEIGHT", help="Drawings: the degrees that each picture spans."),
]
Subject = Annotated[str | None, Option(help="Drawings: whose to take from beyeler2019.h5.")]
Data = Annotated[
    Path | None, Option(help="Cell models: the recording. Default: the one trained on.")
]
Session = Annotated[
    str | None,
    Option(metavar="NAME|NUMBER", help="Cell models: one of a run's sessions. They count from 0."),
]
Split = Annotated[str, Option(metavar="test|val|train", help="Cell models: the frames to score.")]
FrameRate = Annotated[float | None, Option(metavar="HZ", help="The movie's frames a second.")]
PixelSize = Annotated[float | None, Option(metavar="UM", help="A pixel's side on the retina.")]
Black = Annotated[float | None, Option(help="The value of a black pixel, if the file has none.")]
White = Annotated[float | None, Option(help="The value of a white one.")]
Channel = Annotated[int | None, Option(metavar="N", help="Take only this colour, from 0.")]


def parse_count(text: str) -> int:
    """250k, 10M, 1.5B or 1e6."""
    found = re.fullmatch(
        r"(\d{1,30}(?:\.\d*)?(?:e\d\d?)?)([kmbg]?)", str(text).lower().replace("_", "")
    )
    if not found:
        raise BadParameter(f"{text!r} is no count. Write it like 5000, 250k or 10M.")
    return round(float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9}[found[2]])


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def expand(paths: Iterable[Path] | None, if_binary: str = "Give the file's name.") -> list[Path]:
    """Replace - by the paths on standard input. `if_binary` is the advice for other data there."""
    found = []
    for path in paths or ():
        if path != STDIN:
            found.append(path)
        elif piped := list(_piped_paths(if_binary)):
            found += piped
        else:
            raise RetinaError(
                "No path came on standard input. Did the command before this one fail?"
            )
    return found


def _piped_paths(if_binary: str) -> Iterator[Path]:
    """A line at a time, since a camera's data would never end."""
    while line := sys.stdin.buffer.readline(LONGEST_PATH):
        text = os.fsdecode(line).rstrip("\r\n")
        unreadable = re.search("[\0-\b\x0e-\x1f\udc80-\udcff]", text)
        if len(line) == LONGEST_PATH or (unreadable and not os.path.exists(text)):  # noqa: PTH110
            raise RetinaError(f"Standard input holds binary data, not paths. {if_binary}")
        if text.strip():
            yield Path(text)


def expand_one(path: Path) -> Path:
    first, *others = expand([path])
    if others:
        raise RetinaError(f"{1 + len(others)} paths came on standard input, and this takes one.")
    return first


def open_runs(paths: Iterable[Path] | None) -> "list[Run]":
    from retina_cli import tasks

    return tasks.open_runs(expand(paths))


@contextmanager
def output_file(path: Path, force: bool) -> "Iterator[Output]":
    """Prints the path once the file is written, unless the file itself was printed."""
    from retina_cli.core.storage.outputs import STANDARD_STREAM, Output

    yield Output(path, force)
    if path != STANDARD_STREAM:
        print(path)


def print_records(records: "Iterable[Record]", as_table: bool) -> None:
    from retina_cli.core.reporting.records import to_json
    from retina_cli.core.reporting.tables import format_table
    from retina_cli.tasks import COLUMNS

    if as_table:
        print(format_table(list(records), COLUMNS), end="", flush=True)
    else:
        for record in records:
            print(to_json(record), flush=True)
