from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    OneRun,
    Split,
    expand_one,
    given,
    print_records,
)


def run(
    first: OneRun,
    second: OneRun,
    table: AsTable = False,
    data: Data = None,
    split: Split = None,
    device: Device = "auto",
) -> None:
    """Compare two cell models, cell by cell.

    \b
    Example:
      retina compare runs/subunit runs/ln --table
    """
    from retina_cli.core.storage.runs import Run
    from retina_cli.ganglion.evaluation.records import compare

    runs = [Run.load(expand_one(path)) for path in (first, second)]
    print_records(compare(runs, device=device, **given(data=data, split=split)), table)
