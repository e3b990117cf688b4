from pathlib import Path
from typing import Annotated

from typer import Argument

from retina_cli.commands.options import (
    Black,
    Channel,
    Device,
    Force,
    FrameRate,
    OneRun,
    OutputFile,
    PixelSize,
    Session,
    White,
    expand_one,
    output_file,
)


def run(
    run: OneRun,
    movie: Annotated[Path, Argument(help="Any stimulus that import takes, or a recording.")],
    output: OutputFile,
    black: Black = None,
    white: White = None,
    frame_rate: FrameRate = None,
    pixel_um: PixelSize = None,
    channel: Channel = None,
    session: Session = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Predict the cells' responses to a movie.

    Writes (T, cells), with NaN where the history is too short. Pixels are converted to the
    model's own scale, and a movie at another frame rate or pixel size is refused.

    \b
    Example:
      retina predict runs/subunit movie.npy -o rates.npy
    """
    from retina_cli.core.reading.arrays import files_among
    from retina_cli.core.storage.npy import save_blocks
    from retina_cli.ganglion.data.levels import given_levels
    from retina_cli.ganglion.inference.trained import TrainedModel

    model, movie = TrainedModel(expand_one(run), device, session=session), expand_one(movie)
    blocks = model.predict_blocks(movie, given_levels(black, white), frame_rate, pixel_um, channel)
    with output_file(output, force) as file:
        save_blocks(file, blocks, files_among(movie))
