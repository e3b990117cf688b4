from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import Force, OutputFolder, Seed, parse_count


def run(
    output: OutputFolder = Path("data/recording.zarr"),
    cells: Annotated[int, Option(help="How many cells.")] = 9,
    frames: Annotated[
        int,
        Option(
            parser=parse_count,
            metavar="COUNT",
            help="Frames outside the test clip, at 100 a second.",
        ),
    ] = 30_000,
    seed: Seed = 0,
    height: Annotated[int, Option(help="Rows of a frame.")] = 50,
    width: Annotated[int, Option(help="Columns of a frame.")] = 50,
    scene: Annotated[
        str, Option(metavar="natural|noise", help="What the retina watches.")
    ] = "natural",
    colour: Annotated[
        bool, Option("--colour", help="Two channels, and some colour-opponent cells.")
    ] = False,
    calcium: Annotated[
        bool, Option("--calcium", help="Noisy, drifting calcium traces in place of spikes.")
    ] = False,
    force: Force = False,
) -> None:
    """Make a synthetic retina of known cells: centre-surround, subunit and ON-OFF.

    \b
    Example:
      retina synth --cells 20 --frames 60k
    """
    from retina_cli.ganglion.data.synth import synthesize

    print(
        synthesize(
            output,
            cells,
            frames,
            seed,
            height=height,
            width=width,
            scene=scene,
            colour=colour,
            calcium=calcium,
            force=force,
        )
    )
