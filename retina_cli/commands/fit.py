import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    AsTable,
    Force,
    OptionalFile,
    ScreenSize,
    Subject,
    expand_one,
    output_file,
    print_records,
)


def run(
    drawings: Annotated[
        Path | None,
        Argument(help="A CSV file of drawings, beyeler2019.h5, or - to read the path."),
    ] = None,
    patient: Annotated[
        str | None, Option(metavar="FILE", help="The patient file to start from.")
    ] = None,
    screen_deg: ScreenSize = None,
    output: OptionalFile = None,
    fix: Annotated[
        list[str] | None, Option(metavar="KEY", help="Hold this key at its start. Repeat for more.")
    ] = None,
    next: Annotated[
        int, Option(min=0, max=10_000, metavar="N", help="Name the N electrodes to draw next.")
    ] = 0,
    ratings: Annotated[
        str | None,
        Option(metavar="FILE|nanduri2012", help="Fit brightness and size to these ratings."),
    ] = None,
    subject: Subject = None,
    table: AsTable = False,
    force: Force = False,
) -> None:
    """Fit a patient file to that person's drawings of single phosphenes, or to their ratings.

    Prints each key with its 90% interval, and scores on left-out electrodes. With -o it writes the
    fitted file, and those go to standard error as tables.

    \b
    Example:
      retina fit drawings.csv --patient start.toml --screen-deg 60 45 -o fitted.toml
      retina fit drawings.csv --patient start.toml --screen-deg 60 45 --next 5 --table
    """
    from retina_cli.core.storage.outputs import Output

    if output:
        Output(output).suffix(".toml")  # A slip in the name is answered before the slow work.
    from retina_cli.prosthesis.fitting.fitted import PatientFit

    found = PatientFit(
        drawings and expand_one(drawings),
        patient,
        screen_deg=screen_deg,
        subject=subject,
        fix=fix or (),
        ratings=ratings,
    )
    records = found.records() + found.scores + (found.next_electrodes(next) if next else [])
    if output is None:
        return print_records(records, table)
    with output_file(output, force):
        found.save(output, force)
        with redirect_stdout(sys.stderr):
            print_records(records, as_table=True)
