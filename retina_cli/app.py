"""The command line. Commands import what they need when they run, so that --help is instant."""

import copy
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from retina_cli import __version__
from retina_cli.commands import (
    acuity,
    compare,
    download,
    encode,
    evaluate,
    export,
    fields,
    fit,
    gen_drawings,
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
from retina_cli.core.errors import RetinaError, UsageError, system_failures

COMMANDS = {
    "gen-pairs": gen_pairs,
    "simulate": simulate,
    "gen-drawings": gen_drawings,
    "fit": fit,
    "download": download,
    "import": importing,
    "synth": synth,
    "split": split,
    "train": train,
    "sweep": sweep,
    "eval": evaluate,
    "compare": compare,
    "robustness": robustness,
    "acuity": acuity,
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
    """Turns a failure into one line and an exit code."""

    def invoke(self, context: Any) -> Any:
        try:
            with system_failures():
                return super().invoke(context)
        except RetinaError as error:
            message, code = str(error), error.exit_code
        except Exception as error:
            # Typer reports its own exceptions, and ends quietly on a closed pipe.
            typers = type(error).__module__.startswith("typer") or isinstance(
                error, BrokenPipeError
            )
            if typers or os.environ.get("RETINA_DEBUG"):
                raise
            message = f"Unexpected {error!r:.300}. Set RETINA_DEBUG=1 to see where it arose."
            code = 1
        print(f"retina: {message}", file=sys.stderr)
        raise typer.Exit(code)


class OneValueEach(TyperCommand):
    """Refuses an option that is given two values, where the parser would drop the first."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        listing = copy.copy(self)
        listing.params = [copy.copy(parameter) for parameter in self.params]
        single = [
            option
            for option in listing.params
            if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
        ]
        for option in single:
            option.multiple = True
        given = listing.make_parser(context).parse_args(list(args))[0]
        for option in single:
            if len(values := dict.fromkeys(given.get(option.name) or ())) > 1:
                first, second, *_ = values
                raise UsageError(
                    f"{option.opts[0]} is given twice, as {first} and {second}. Give one."
                )
        return super().parse_args(context, args)


app = typer.Typer(
    cls=PlainErrors, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
for name, module in COMMANDS.items():
    app.command(name, cls=OneValueEach)(module.run)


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
