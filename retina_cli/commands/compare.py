from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    OneRun,
    Session,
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
    session: Session = None,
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

    runs = [CellRun.load(expand_one(path)).select(session) for path in (first, second)]
    print_records(compare(*ScoredFrames.by_run(runs, data, device, split)), table)
