from pathlib import Path
from typing import Annotated

from typer import Argument

from retina_cli.commands.options import (
    Device,
    Force,
    OutputFile,
    PatientSource,
    Resolution,
    expand_one,
    output_file,
)


def run(
    stimuli: Annotated[
        Path,
        Argument(
            help="The CSV that encode writes, or .npy: (N, electrodes), or if biphasic "
            "(N, electrodes, 3) in µA, Hz and ms."
        ),
    ],
    output: OutputFile,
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
    from retina_cli.core.reading.arrays import files_among, spans
    from retina_cli.core.resources import require_disk
    from retina_cli.core.storage.npy import save_blocks
    from retina_cli.core.training.devices import reuse_freed_memory
    from retina_cli.prosthesis.inference.stimulus_tables import open_stimuli
    from retina_cli.prosthesis.patient.simulator import Simulator

    reuse_freed_memory()
    stimuli = expand_one(stimuli)
    simulator = Simulator(patient, resolution)
    array = open_stimuli(stimuli, simulator.patient)
    rows = array if simulator.batch_shape(array.shape) else array[:][None]
    require_disk(output, len(rows) * resolution**2 * 4, "Lower --resolution.")
    simulator.choose_device(device, len(rows))
    blocks = (simulator(rows[part]) for part in spans(len(rows), simulator.batch_size))
    with output_file(output, force) as file:
        save_blocks(file, blocks, files_among(stimuli))
