"""The command line. Commands import what they need when they run, so that --help is instant."""

import atexit
import gc
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from retina_cli import __version__
from retina_cli.commands import (
    compare,
    download,
    encode,
    evaluate,
    export,
    fields,
    gen_pairs,
    importing,
    info,
    plot,
    predict,
    report,
    robustness,
    simulate,
    split,
    sweep,
    synth,
    table,
    timing,
    train,
)
from retina_cli.core.errors import RetinaError

COMMANDS = {
    "gen-pairs": gen_pairs,
    "simulate": simulate,
    "download": download,
    "import": importing,
    "synth": synth,
    "split": split,
    "train": train,
    "sweep": sweep,
    "eval": evaluate,
    "compare": compare,
    "robustness": robustness,
    "timing": timing,
    "table": table,
    "encode": encode,
    "predict": predict,
    "fields": fields,
    "plot": plot,
    "report": report,
    "export": export,
    "info": info,
}


class PlainErrors(TyperGroup):
    """Turns an expected failure into one line and an exit code."""

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # The reader has what it wanted. Typer ends quietly.
        except RetinaError as error:
            message, code = str(error), error.exit_code
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            message, code = f"{place}{error.strerror or error}.", 1
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, MemoryError) or " memory" in str(error)):
                raise
            message, code = "Out of memory. Use a smaller batch, model or input.", 1
        print(f"retina: {message}", file=sys.stderr)
        raise typer.Exit(code)


app = typer.Typer(
    cls=PlainErrors, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
for name, module in COMMANDS.items():
    app.command(name)(module.run)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"retina {__version__}")
        raise typer.Exit


@app.callback()
def retina(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Stimulus encoders for retinal implants, and models of retinal ganglion cells.

    \b
    Example:
      retina gen-pairs && retina train --model cinn && retina eval --table
    """


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "agg")
    # Searching torch's many objects for cycles, on import and at exit, costs 0.4 s a command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    app(prog_name="retina")
