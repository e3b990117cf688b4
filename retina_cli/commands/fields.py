from retina_cli.commands.options import (
    AsTable,
    Data,
    Device,
    Force,
    OneRun,
    OptionalOutput,
    expand_one,
    print_records,
)


def run(
    run: OneRun,
    output: OptionalOutput = None,
    table: AsTable = False,
    data: Data = None,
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
    import numpy as np

    from retina_cli.core.storage.outputs import output_file
    from retina_cli.ganglion.analysis.receptive_fields import describe_cells, receptive_fields
    from retina_cli.ganglion.inference.trained import TrainedModel

    model = TrainedModel(expand_one(run), device)
    recording = model.recording(data)
    if output:
        with output_file(output, force) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **describe_cells(model, recording)[1])
        print(output)
        return
    fields, heading = receptive_fields(model, recording), model.run.record(recording.name)
    print_records(
        (heading | {"cell": name} | fields.describe(cell) for cell, name in enumerate(model.cells)),
        table,
    )
