from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    Device,
    Force,
    OneRun,
    OutputFile,
    Refine,
    Seed,
    expand,
    expand_one,
    output_file,
)
from retina_cli.core.errors import UsageError


def run(
    run: OneRun,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Pictures, videos, folders or .npy files.")
    ],
    output: OutputFile,
    refine: Refine = 0,
    preview: Annotated[
        Path | None, Option(help="Also write target beside percept: .mp4, .gif or .png.")
    ] = None,
    fit: Annotated[
        str, Option(metavar="contain|crop|stretch", help="How a picture meets the field.")
    ] = "contain",
    samples: Annotated[
        int, Option(min=0, max=10_000, help="cINN: draw this many stimuli for each target.")
    ] = 0,
    temperature: Annotated[
        float, Option(min=0, max=10, help="cINN: the spread of those draws.")
    ] = 1.0,
    search: Annotated[
        int, Option(min=0, metavar="STEPS", help="cINN: search the latent for higher likelihood.")
    ] = 0,
    seed: Seed = 0,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Turn pictures or video into stimuli, as .npy or .csv.

    \b
    Example:
      retina encode runs/e2e street.mp4 -o stimuli.npy --preview percept.mp4
    """
    from retina_cli.core.storage.outputs import Output
    from retina_cli.prosthesis.inference.files import encode_files
    from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder

    asked = {"refine": refine, "samples": samples, "search": search, "temperature": temperature}
    how = Encoding.parse(asked | {"seed": seed}, error=UsageError)
    encoder = TrainedEncoder(expand_one(run), device)
    shown = Output(preview, force) if preview else None
    with output_file(output, force) as stimuli:
        encode_files(encoder, expand(inputs), stimuli, how, fit, shown)
