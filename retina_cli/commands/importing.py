from pathlib import Path
from typing import Annotated

from typer import Option

from retina_cli.commands.options import (
    Black,
    Channel,
    Force,
    FrameRate,
    OutputFolder,
    PixelSize,
    White,
    given,
)
from retina_cli.core.errors import UsageError, flag

SOURCE, TIME_UNIT, UNITS = "FILE[:KEY]", "s|ms|us|samples", "counts|rates|trace"


def run(
    stimulus: Annotated[
        str, Option(metavar=SOURCE, help="The movie: an array, video, TIFF stack, folder or NWB.")
    ],
    output: OutputFolder = Path("data/recording.zarr"),
    response: Annotated[
        str | None, Option(metavar=SOURCE, help="Counts, rates or traces, or a Suite2p folder.")
    ] = None,
    spikes: Annotated[
        str | None,
        Option(metavar="PATH[:KEY]", help="Spike times: CSV, arrays, MAT, NWB, Phy or text files."),
    ] = None,
    frame_rate: FrameRate = None,
    frame_times: Annotated[
        str | None, Option(metavar=SOURCE, help="When each frame came on.")
    ] = None,
    response_times: Annotated[
        str | None, Option(metavar=SOURCE, help="When each sample of the traces was taken.")
    ] = None,
    response_rate: Annotated[
        float | None, Option(metavar="HZ", help="Or how many samples a second, from time 0.")
    ] = None,
    test_stimulus: Annotated[str | None, Option(metavar=SOURCE, help="A clip to score on.")] = None,
    test_response: Annotated[
        str | None, Option(metavar=SOURCE, help="Its responses, perhaps (repeats, T, cells).")
    ] = None,
    test_frame_times: Annotated[
        str | None, Option(metavar=SOURCE, help="Or when its frames came on, (repeats, T).")
    ] = None,
    units: Annotated[
        str | None, Option(metavar=UNITS, help="Default: counts if all are whole.")
    ] = None,
    test_units: Annotated[
        str | None, Option(metavar=UNITS, help="If the test responses have others.")
    ] = None,
    cell_axis: Annotated[
        str | None, Option(metavar="first|middle|last", help="Where lengths do not tell.")
    ] = None,
    channel_axis: Annotated[
        str | None, Option(metavar="first|last|none", help="Where the movie has its colours.")
    ] = None,
    channel: Channel = None,
    bins_per_frame: Annotated[int, Option(metavar="K", help="Responses to each frame.")] = 1,
    pixel_um: PixelSize = None,
    black: Black = None,
    white: White = None,
    spike_unit: Annotated[str | None, Option(metavar=TIME_UNIT, help="Of the spike times.")] = None,
    frame_unit: Annotated[str | None, Option(metavar=TIME_UNIT, help="Of the frame times.")] = None,
    response_unit: Annotated[
        str | None, Option(metavar=TIME_UNIT, help="Of the response times. Default: the frames'.")
    ] = None,
    sample_rate: Annotated[float | None, Option(metavar="HZ", help="For times in samples.")] = None,
    clock_offset: Annotated[
        float, Option(metavar="SECONDS", help="Added to the times of spikes or responses.")
    ] = 0.0,
    all_units: Annotated[
        bool, Option("--all-units", help="Also keep what is labelled as no good cell.")
    ] = False,
    allow_outside: Annotated[
        bool, Option("--allow-outside", help="Accept spikes mostly outside the movie.")
    ] = False,
    partial: Annotated[
        bool, Option("--partial", help="Accept a recording that covers only part of the movie.")
    ] = False,
    trust_clocks: Annotated[
        bool, Option("--trust-clocks", help="Leave out the check of the alignment.")
    ] = False,
    force: Force = False,
) -> None:
    """Make a recording store from your own files, and say what was understood.

    Give binned responses or traces with --response, or spike times with --spikes.
    Arrays may be in .npy, .npz, HDF5, NWB or MAT files.

    \b
    Example:
      retina import --stimulus lab.mat:movie --response lab.mat:counts --frame-rate 30
    """
    from retina_cli.ganglion.importing.binned import import_recording
    from retina_cli.ganglion.importing.spikes import import_spikes

    of_both = given(
        frame_rate=frame_rate,
        frame_times=frame_times,
        test_stimulus=test_stimulus,
        test_frame_times=test_frame_times,
        channel_axis=channel_axis,
        channel=channel,
        bins_per_frame=bins_per_frame,
        pixel_um=pixel_um,
        black=black,
        white=white,
        frame_unit=frame_unit,
        sample_rate=sample_rate,
        clock_offset=clock_offset,
        all_units=all_units,
        partial=partial,
        trust_clocks=trust_clocks,
        force=force,
    )
    of_responses = given(
        response=response,
        response_times=response_times,
        response_rate=response_rate,
        response_unit=response_unit,
        test_response=test_response,
        units=units,
        test_units=test_units,
        cell_axis=cell_axis,
    )
    of_spikes = given(spikes=spikes, spike_unit=spike_unit, allow_outside=allow_outside)
    if (response is None) == (spikes is None):
        raise UsageError("Give either --response or --spikes.")
    if unused := of_spikes if spikes is None else of_responses:
        raise UsageError(
            f"{flag(min(unused))} does not go with --{'spikes' if spikes else 'response'}."
        )
    importer = import_recording if spikes is None else import_spikes
    print(importer(output, stimulus, **of_both, **of_responses, **of_spikes))
