from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import Force, OutputFolder, Seed


def run(
    output: OutputFolder = Path("data/drawings"),
    electrodes: Annotated[int, Option(help="How many electrodes are drawn.")] = 25,
    repeats: Annotated[int, Option(help="Drawings of each.")] = 5,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make up an Argus II patient and their drawings, to try `retina fit` on.

    The screen is 60 by 45 degrees. The folder also gets truth.toml, and a guess in start.toml.

    \b
    Example:
      retina gen-drawings --electrodes 15 --seed 3
    """
    from retina_cli.prosthesis.fitting.made_up import generate_drawings

    print(generate_drawings(output, electrodes, repeats, seed, force=force))
