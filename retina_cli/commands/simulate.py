from pathlib import Path
from typing import Annotated

from typer import Argument

from retina_cli.commands.options import Device, Force, Output, PatientSource, Resolution, expand_one


def run(
    stimuli: Annotated[Path, Argument(help="A .npy file of shape (N, electrodes).")],
    output: Output,
    resolution: Resolution = 28,
    patient: PatientSource = "paper",
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Compute the percepts of stimuli.

    \b
    Example:
      retina simulate stimuli.npy -o percepts.npy --resolution 64
    """
    from retina_cli.core.reading.arrays import open_array, save_blocks, spans
    from retina_cli.core.resources import require_disk
    from retina_cli.prosthesis.patient.simulator import Simulator

    array = open_array(expand_one(stimuli))
    simulator = Simulator(patient, resolution, device)
    simulator.check_shape(array.shape)
    rows = array[:][None] if array.ndim == 1 else array
    require_disk(output, len(rows) * resolution**2 * 4, "Lower --resolution.")
    print(
        save_blocks(
            output,
            (simulator(rows[part]) for part in spans(len(rows), simulator.batch_size)),
            force,
        )
    )
