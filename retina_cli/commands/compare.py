from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    OneRun,
    Split,
    expand_one,
    print_records,
)


def run(
    first: OneRun,
    second: OneRun,
    table: AsTable = False,
    data: Data = None,
    split: Split = "test",
    device: Device = "auto",
) -> None:
    """Compare two cell models, cell by cell.

    \b
    Example:
      retina compare runs/subunit runs/ln --table
    """
    from retina_cli.ganglion.evaluation.records import compare
    from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
    from retina_cli.ganglion.runs import CellRun

    runs = [CellRun.load(expand_one(path)) for path in (first, second)]
    print_records(compare(*ScoredFrames.for_runs(runs, data, device, split)), table)
