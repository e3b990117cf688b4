from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    AsTable,
    Device,
    Force,
    OptionalFolder,
    Scheduler,
    expand,
    given,
    print_records,
)
from retina_cli.core.errors import RetinaError


def run(
    file: Annotated[Path, Argument(help="A TOML file with a grid or a search space.")],
    output: OptionalFolder = None,
    data: Annotated[
        list[Path] | None,
        Option(help="Pairs or a recording, in place of the file's. Repeat it for sessions."),
    ] = None,
    table: AsTable = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Run or resume a study of many trials.

    It goes to runs/NAME, after the file, and prints each trial's validation scores, best first.

    \b
    Example:
      retina sweep examples/sweeps/table5.toml --table
    """
    from retina_cli.core.storage.runs import RUNS
    from retina_cli.studies.spaces import Sweep
    from retina_cli.studies.sweeps import run_sweep, sweep_records

    paths = list(map(str, expand(data)))
    sweep = Sweep.load(file, **given(data=paths[0] if len(paths) == 1 else paths or None))
    path = run_sweep(
        sweep, output or RUNS / file.stem, scheduler=scheduler, device=device, force=force
    )
    records = list(sweep_records(path))
    print_records(records, table)
    if all(record["status"] == "failed" for record in records):
        raise RetinaError(f"Every trial failed. The first: {records[0]['error']}")
