from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import expand_one


def run(
    store: Annotated[Path, Argument(help="A recording, or - to read its path.")],
    val: Annotated[float, Option(help="The share to validate on.")] = 0.2,
    by: Annotated[
        str, Option(metavar="auto|time|trials", help="auto: whole trials, if there are five.")
    ] = "auto",
) -> None:
    """Set a recording's validation split.

    \b
    Example:
      retina split data/recording.zarr --val 0.1 --by time
    """
    from retina_cli.ganglion.data.recordings import split_recording

    print(split_recording(expand_one(store), val, by))
