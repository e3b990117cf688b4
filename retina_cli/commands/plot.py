from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    Data,
    Device,
    Force,
    OptionalOutput,
    Refine,
    Runs,
    Targets,
    expand_one,
    given,
    open_runs,
)
from retina_cli.core.errors import UsageError


def run(
    kind: Annotated[
        str,
        Argument(
            help="Encoders: implant, pairs, gallery, likelihood. Cell models: traces, seeds, "
            "noise, scarcity, mosaic, cells. Any run: curves. A sweep: trials."
        ),
    ],
    runs: Runs = None,
    output: OptionalOutput = None,
    patient: Annotated[str | None, Option(help="implant, pairs: paper, or a TOML file.")] = None,
    targets: Targets = None,
    refine: Refine = 0,
    data: Data = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Draw a figure, to KIND.png or a .png, .pdf or .svg file.

    \b
    Example:
      retina plot gallery runs/down runs/cinn -o gallery.png
    """
    from retina_cli.core.reporting.figures import check_suffix, render, style
    from retina_cli.core.storage.outputs import output_file
    from retina_cli.domains import draw
    from retina_cli.studies.figures import trials

    output = output or Path(f"{kind}.png")
    check_suffix(output)
    options = given(
        patient=patient, targets=targets, refine=refine or None, data=data, device=device
    )
    with style():
        if kind != "trials":
            figure = draw(
                kind,
                [] if kind in ("implant", "pairs") and not runs else open_runs(runs),
                **options,
            )
        elif runs and len(runs) == 1:
            figure = trials(expand_one(runs[0]))
        else:
            raise UsageError("Name one sweep: retina plot trials runs/NAME")
        with output_file(output, force) as draft:
            draft.write_bytes(render(figure, output.suffix))
    print(output)
