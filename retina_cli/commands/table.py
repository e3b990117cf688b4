import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import STDIN, Force, OptionalFile, output_file
from retina_cli.core.errors import UsageError, reading


def run(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE...]", help="JSON Lines. Default: standard input."),
    ] = None,
    style: Annotated[
        str | None,
        Option(
            "--format", metavar="markdown|csv|latex", help="Default: by -o's ending, or markdown."
        ),
    ] = None,
    output: OptionalFile = None,
    force: Force = False,
) -> None:
    """Turn records into a table.

    Seeds of one configuration share a row. The best and second best are marked.

    \b
    Example:
      retina eval | retina table --format latex -o table.tex
    """
    from retina_cli.core.reporting.records import Record, parse_records
    from retina_cli.core.reporting.tables import format_table
    from retina_cli.tasks import COLUMNS

    if not files and sys.stdin.isatty():
        raise UsageError("Give files of records, or pipe them in: retina eval | retina table")
    records: list[Record] = []
    for path in files or [STDIN]:
        name = "standard input" if path == STDIN else path
        with reading(name, "UTF-8 text"):
            content = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
            records += parse_records(content.decode("utf-8-sig").splitlines(), name)
    ending = output.suffix.lower() if output else ""
    style = style or {".csv": "csv", ".tex": "latex"}.get(ending, "markdown")
    text = format_table(records, COLUMNS, style)
    if output is None:
        print(text, end="", flush=True)
        return
    inputs = [Path("/dev/stdin") if path == STDIN else path for path in files or [STDIN]]
    with output_file(output, force) as file, file.writing(inputs) as draft:
        draft.path.write_text(text, encoding="utf-8", errors="replace")
