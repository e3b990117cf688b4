from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retina_cli.commands.options import (
    STDIN,
    Device,
    Exact,
    Force,
    OneRun,
    OutputFile,
    Refine,
    Seed,
    expand,
    expand_one,
    output_file,
)
from retina_cli.core.errors import UsageError


def run(
    run: OneRun,
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...",
            help="Pictures, videos, folders or .npy files. - reads their paths or, with --size, "
            "raw frames.",
        ),
    ],
    output: OutputFile,
    refine: Refine = 0,
    exact: Exact = False,
    video: Annotated[bool, Option("--video", help="The inputs are frames in order.")] = False,
    filter: Annotated[
        list[str] | None,
        Option(metavar="edges|contrast|invert", help="Filter each picture. Several apply in turn."),
    ] = None,
    size: Annotated[
        str | None,
        Option(metavar="WIDTHxHEIGHT", help="Live: read raw frames of this size from -."),
    ] = None,
    pix_fmt: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="Live: gray (default), rgb24, bgr24, yuv420p, yuyv422 or nv12."
        ),
    ] = None,
    preview: Annotated[
        Path | None, Option(help="Also write target beside percept: .mp4, .gif or .png.")
    ] = None,
    fit: Annotated[
        str, Option(metavar="contain|crop|stretch", help="How a picture meets the field.")
    ] = "contain",
    samples: Annotated[
        int, Option(min=0, max=10_000, help="cINN: draw this many stimuli for each target.")
    ] = 0,
    temperature: Annotated[
        float, Option(min=0, max=10, help="cINN: the spread of those draws.")
    ] = 1.0,
    search: Annotated[
        int, Option(min=0, metavar="STEPS", help="cINN: search the latent for higher likelihood.")
    ] = 0,
    seed: Seed = 0,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Turn pictures or video into stimuli, as .npy or .csv.

    \b
    Example:
      retina encode runs/e2e street.mp4 -o stimuli.npy --preview percept.mp4
      ffmpeg -i street.mp4 -f rawvideo -pix_fmt gray -s 640x480 - |
        retina encode runs/e2e - --size 640x480 --filter edges -o -
    """
    if size is None and pix_fmt is not None:
        raise UsageError("--pix-fmt is for raw frames on standard input. Give --size too.")
    if size is not None and (inputs != [STDIN] or run == STDIN):
        raise UsageError(
            "--size is for raw frames on standard input. Give - as the only INPUT, "
            "and the run by its path."
        )

    from retina_cli.core.storage.outputs import Output
    from retina_cli.prosthesis.inference.files import encode_files
    from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder

    asked = {"refine": refine, "samples": samples, "search": search, "temperature": temperature}
    asked |= {"exact": exact, "video": video or size is not None, "seed": seed}
    how = Encoding.parse(asked, error=UsageError)
    encoder = TrainedEncoder(expand_one(run), device)
    frame, shown = encoder.frame(fit, filter or ()), Output(preview, force) if preview else None
    with output_file(output, force) as stimuli:
        if size is None:
            files = expand(inputs, "For raw frames, give --size WIDTHxHEIGHT.")
            encode_files(encoder, files, stimuli, how, frame, shown)
        else:
            from retina_cli.core.reading.raw_video import RawVideo
            from retina_cli.prosthesis.inference.live import encode_live

            video_format = RawVideo.parse(size, "gray" if pix_fmt is None else pix_fmt)
            encode_live(encoder, video_format, stimuli, how, frame, shown)
