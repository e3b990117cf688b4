from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Force,
    OptionalFile,
    Session,
    expand_one,
    output_file,
    print_records,
)
from retina_cli.core.errors import UsageError


def run(
    source: Annotated[
        Path, Argument(metavar="RUN|RECORDING", help="Either, or - to read its path.")
    ],
    output: OptionalFile = None,
    types: Annotated[bool, Option("--types", help="Add each cell's type, such as OFF 2.")] = False,
    table: AsTable = False,
    data: Data = None,
    session: Session = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Show what each cell sees, from a recording alone or according to a run.

    Prints each cell's polarity, centre, size, surround and latency, which are null for a cell that
    does not answer the movie. With -o it saves instead, as .npz, the spike-triggered averages and
    covariances, receptive fields, time courses, nonlinearities and a run's most exciting inputs.

    \b
    Example:
      retina fields data/recording.zarr --types --table
      retina fields runs/subunit -o fields.npz
    """
    if output and table:
        raise UsageError("-o saves arrays and --table prints records. Give one of them.")
    from retina_cli.ganglion.analysis.saving import save_arrays
    from retina_cli.ganglion.analysis.sources import FieldSource

    sources = FieldSource.open(expand_one(source), data, session, device, only_one=bool(output))
    if output:
        (cells,) = sources
        with output_file(output, force) as file:
            save_arrays(file, cells.stamp(types), lambda: cells.arrays(types))
    else:
        print_records((record for each in sources for record in each.records(types)), table)
