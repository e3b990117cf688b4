from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Force,
    OneRun,
    OptionalFile,
    Session,
    expand_one,
    output_file,
    print_records,
)
from retina_cli.core.errors import UsageError


def run(
    run: OneRun,
    output: OptionalFile = None,
    table: AsTable = False,
    data: Data = None,
    session: Session = None,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Show what each cell sees.

    Prints each cell's polarity, centre, size and latency. With -o it saves instead, as .npz, the
    spike-triggered averages, receptive fields, time courses and most exciting inputs.

    \b
    Example:
      retina fields runs/subunit --table
    """
    from retina_cli.ganglion.analysis.receptive_fields import field_records, save_fields
    from retina_cli.ganglion.inference.trained import TrainedModel
    from retina_cli.ganglion.runs import CellRun

    if output and table:
        raise UsageError("-o saves arrays and --table prints records. Give one of them.")
    model = TrainedModel(CellRun.load(expand_one(run)).select(session, data), device)
    if output:
        with output_file(output, force) as file:
            save_fields(model, model.recording(data), file)
    else:
        print_records(field_records(model, model.recording(data)), table)
