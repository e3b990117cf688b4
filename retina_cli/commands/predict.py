from pathlib import Path
from typing import Annotated

from typer import Argument

from retina_cli.commands.options import Device, Force, OneRun, OutputFile, expand_one, output_file


def run(
    run: OneRun,
    movie: Annotated[Path, Argument(help="FILE[:KEY] of shape (T, H, W), or a recording.")],
    output: OutputFile,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Predict the cells' responses to a movie.

    Writes (T, cells), with NaN where the history is too short.

    \b
    Example:
      retina predict runs/subunit movie.npy -o rates.npy
    """
    from retina_cli.core.reading.arrays import files_among, open_array
    from retina_cli.core.storage.npy import save_blocks
    from retina_cli.ganglion.data.recordings import Recording
    from retina_cli.ganglion.inference.trained import TrainedModel

    model, movie = TrainedModel(expand_one(run), device), expand_one(movie)
    movies = Recording(movie).trials() if movie.is_dir() else [open_array(movie)]
    blocks = (block for each in movies for block in model.predict_blocks(each))
    with output_file(output, force) as file:
        save_blocks(file, blocks, files_among(movie))
