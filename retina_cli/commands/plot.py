from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    Data,
    Device,
    Exact,
    Force,
    OptionalFile,
    Refine,
    Runs,
    ScreenSize,
    Session,
    Subject,
    Targets,
    expand,
    output_file,
)


def run(
    kind: Annotated[
        str,
        Argument(
            help="Encoders: implant, pairs, gallery, likelihood. Cell models: traces, seeds, "
            "noise, scarcity, mosaic, cells. Any run: curves. A sweep: trials. A recording: "
            "recording, mosaic, cells. A file of drawings: fit."
        ),
    ],
    runs: Runs = None,
    output: OptionalFile = None,
    patient: Annotated[
        str | None, Option(help="implant, pairs, fit: paper, or a TOML file.")
    ] = None,
    targets: Targets = None,
    refine: Refine = 0,
    exact: Exact = False,
    data: Data = None,
    session: Session = None,
    screen_deg: ScreenSize = None,
    subject: Subject = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Draw a figure, to KIND.png or a .png, .pdf or .svg file.

    \b
    Example:
      retina plot gallery runs/down runs/cinn -o gallery.png
      retina plot fit drawings.csv --patient fitted.toml --screen-deg 60 45
    """
    from retina_cli.options import ScoringOptions
    from retina_cli.studies.figures import write_figure

    options = ScoringOptions.of(
        patient=patient,
        targets=targets,
        refine=refine,
        exact=exact,
        data=data,
        session=session,
        screen_deg=screen_deg,
        subject=subject,
        device=device,
    )
    with output_file(output or Path(f"{kind}.png"), force) as file:
        write_figure(kind, expand(runs), options, file)
