from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import (
    Device,
    Force,
    OutputFolder,
    PatientSource,
    Resolution,
    Scheduler,
    Seed,
    parse_count,
)


def run(
    output: OutputFolder = Path("data/pairs.zarr"),
    n: Annotated[
        int,
        Option("--n", parser=parse_count, metavar="COUNT", help="How many, such as 250k or 10M."),
    ] = 250_000,
    resolution: Resolution = 28,
    patient: PatientSource = "paper",
    seed: Seed = 0,
    stimuli: Annotated[
        str,
        Option(
            metavar="mixed|independent",
            help="The paper draws each electrode independently. With mixed, every second stimulus "
            "is a smooth pattern instead, which is more like a picture.",
        ),
    ] = "mixed",
    scheduler: Scheduler = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Simulate random stimuli and their percepts.

    \b
    Example:
      retina gen-pairs --n 1M --resolution 9 -o data/pairs9.zarr
    """
    from retina_cli.prosthesis.data.pairs import generate_pairs

    print(
        generate_pairs(
            output,
            n,
            patient,
            resolution,
            seed,
            stimuli=stimuli,
            force=force,
            scheduler=scheduler,
            device=device,
        )
    )
