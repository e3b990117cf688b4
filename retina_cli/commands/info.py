from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import AsTable, expand_one, print_records
from retina_cli.core.errors import RetinaError


def run(
    path: Annotated[Path, Argument(help="A store, run or sweep, or - to read its path.")],
    verify: Annotated[
        bool, Option("--verify", help="Check every file against its checksum.")
    ] = False,
    table: AsTable = False,
) -> None:
    """Say what a store or run is, and whether it is whole.

    Exits with 1 if it is unfinished or damaged.

    \b
    Example:
      retina info data/pairs.zarr --verify --table
    """
    from retina_cli.core.storage.inspection import describe

    record = describe(expand_one(path), verify)
    rows = [{"key": key, "value": value} for key, value in record.items()]
    print_records(rows if table else [record], table)
    if record["problem"]:
        raise RetinaError(record["problem"])
