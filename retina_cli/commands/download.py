from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import Force, OptionalOutput
from retina_cli.core.errors import UsageError, unknown


def run(
    name: Annotated[str, Argument(metavar="mnist|rgc9|rgc14|rgc27")],
    source: Annotated[
        Path | None, Option("--from", help="A copy that you have: a folder, the zip or one .h5.")
    ] = None,
    output: OptionalOutput = None,
    stimulus: Annotated[
        str, Option(help="Recordings: naturalscene or whitenoise.")
    ] = "naturalscene",
    key: Annotated[
        str, Option(help="Recordings: firing_rate_5ms, _10ms, _20ms, or binned.")
    ] = "firing_rate_10ms",
    force: Force = False,
) -> None:
    """Fetch MNIST, or a Stanford recording.

    MNIST goes to the cache, and a recording to data/recording.zarr.

    \b
    Example:
      retina download rgc9 -o data/rgc9.zarr
    """
    from retina_cli.ganglion.data.recordings import DEFAULT_PATH
    from retina_cli.ganglion.importing.stanford import SESSIONS, download_recording
    from retina_cli.prosthesis.data.digits import download_mnist

    if name == "mnist":
        print(download_mnist(source, output, force))
    elif name in SESSIONS:
        print(download_recording(name, output or DEFAULT_PATH, source, stimulus, key, force))
    else:
        raise UsageError(unknown("data set", name, ["mnist", *SESSIONS]))
