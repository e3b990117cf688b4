from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import Force, OptionalFolder, output_file
from retina_cli.core.errors import UsageError, unknown


def run(
    name: Annotated[str, Argument(metavar="mnist|rgc9|rgc14|rgc27")],
    source: Annotated[
        Path | None, Option("--from", help="A copy that you have: a folder, the zip or one .h5.")
    ] = None,
    output: OptionalFolder = None,
    stimulus: Annotated[
        str | None, Option(help="Recordings: naturalscene (default) or whitenoise.")
    ] = None,
    key: Annotated[
        str | None, Option(help="Recordings: firing_rate_10ms (default), _5ms, _20ms, or binned.")
    ] = None,
    force: Force = False,
) -> None:
    """Fetch MNIST, or a Stanford recording.

    MNIST goes to the cache, and a recording to data/recording.zarr.

    \b
    Example:
      retina download rgc9 -o data/rgc9.zarr
    """
    from retina_cli.ganglion.data.recordings import DEFAULT_PATH
    from retina_cli.ganglion.importing.stanford import KEYS, SESSIONS, STIMULI, download_recording
    from retina_cli.prosthesis.data.digits import download_mnist

    if name in SESSIONS:
        stimulus, key = stimulus or STIMULI[0], key or KEYS[0]
        print(download_recording(name, output or DEFAULT_PATH, source, stimulus, key, force))
    elif name != "mnist":
        raise UsageError(unknown("data set", name, ["mnist", *SESSIONS]))
    elif stimulus or key:
        raise UsageError("--stimulus and --key do not apply to mnist.")
    elif output:
        with output_file(output, force) as copy:
            download_mnist(source, copy)
    else:
        print(download_mnist(source))
