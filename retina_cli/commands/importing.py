from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import Force, OutputFolder, given
from retina_cli.core.errors import UsageError


def run(
    stimulus: Annotated[
        str, Option(metavar="FILE[:KEY]", help="The movie: (T, H, W) or (trials, T, H, W).")
    ],
    output: OutputFolder = Path("data/recording.zarr"),
    response: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="Counts or rates for each frame and cell.")
    ] = None,
    frame_rate: Annotated[float | None, Option(metavar="HZ", help="Frames a second.")] = None,
    test_stimulus: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="A clip to score on.")
    ] = None,
    test_response: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="Its responses, perhaps (repeats, T, cells).")
    ] = None,
    units: Annotated[
        str | None, Option(metavar="counts|rates", help="Default: counts if all are whole.")
    ] = None,
    cell_axis: Annotated[
        str | None, Option(metavar="first|middle|last", help="Where lengths do not tell.")
    ] = None,
    spikes: Annotated[
        str | None, Option(metavar="PATH", help="Spike times: CSV, .npy, a Phy folder or NWB.")
    ] = None,
    frame_times: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="When each frame came on.")
    ] = None,
    test_frame_times: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="The same for the test clip, (repeats, T).")
    ] = None,
    spike_unit: Annotated[
        str | None, Option(metavar="s|ms|us|samples", help="Of the spike times.")
    ] = None,
    frame_unit: Annotated[
        str | None, Option(metavar="s|ms|us|samples", help="Of the frame times.")
    ] = None,
    sample_rate: Annotated[float | None, Option(metavar="HZ", help="For times in samples.")] = None,
    clock_offset: Annotated[
        float | None, Option(metavar="SECONDS", help="Added to spike times.")
    ] = None,
    all_units: Annotated[
        bool, Option("--all-units", help="Phy: keep units that are not labelled good.")
    ] = False,
    allow_outside: Annotated[
        bool, Option("--allow-outside", help="Accept spikes mostly outside the movie.")
    ] = False,
    force: Force = False,
) -> None:
    """Make a recording store from your own files.

    Give binned responses with --response, or spike times with --spikes and --frame-times.
    Arrays may be in .npy, .npz, HDF5 or MAT files.

    \b
    Example:
      retina import --stimulus lab.mat:movie --response lab.mat:counts --frame-rate 30
    """
    from retina_cli.ganglion.importing.binned import import_recording
    from retina_cli.ganglion.importing.spikes import import_spikes

    binned = given(response=response, test_response=test_response, units=units, cell_axis=cell_axis)
    timed = given(
        spikes=spikes,
        frame_times=frame_times,
        test_frame_times=test_frame_times,
        spike_unit=spike_unit,
        frame_unit=frame_unit,
        sample_rate=sample_rate,
        clock_offset=clock_offset,
        all_units=all_units,
        allow_outside=allow_outside,
    )
    shared = given(test_stimulus=test_stimulus, frame_rate=frame_rate, force=force)
    if response and frame_rate is not None and not timed:
        print(import_recording(output, stimulus, **binned, **shared))
    elif spikes and frame_times and not binned:
        print(import_spikes(output, stimulus, **timed, **shared))
    else:
        raise UsageError(
            "Give --response with --frame-rate, or --spikes with --frame-times, and no "
            "option of the other kind."
        )
