"""From raw frames on standard input to stimuli, each written before the next frame is read."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.raw_video import RawVideo
from retina_cli.core.reporting.progress import log
from retina_cli.core.storage.outputs import STANDARD_STREAM, Output
from retina_cli.prosthesis.data.framing import OVERSAMPLING, Frame
from retina_cli.prosthesis.inference.files import stimulus_writer
from retina_cli.prosthesis.inference.preview import preview_suffix, preview_writer
from retina_cli.prosthesis.inference.stimulus_tables import csv_writer
from retina_cli.prosthesis.inference.trained import Encoding, Feed, TrainedEncoder

INPUTS = [Path("/dev/stdin")]
FOLLOWS = np.array([True])
# Raw frames carry no times, so a preview plays at a camera's usual rate.
SECONDS = np.array([1 / 30])


def encode_live(
    encoder: TrainedEncoder,
    video: RawVideo,
    output: Output,
    how: Encoding,
    frame: Frame,
    preview: Output | None = None,
) -> None:
    """However it ends, the output and the preview keep every stimulus that was made."""
    suffix = output.suffix(".csv", ".npy")
    if sys.stdin.isatty():
        raise UsageError("--size reads raw frames from standard input. Pipe ffmpeg into it.")
    if preview:
        preview_suffix(preview)
        preview.require_free(INPUTS)
    feed, shown, ending = Feed(encoder, how), False, None
    with ExitStack() as stack:
        piped = output.path == STANDARD_STREAM
        draft = None if piped else stack.enter_context(output.growing(INPUTS))
        _warm_up(encoder, video, how, frame, preview is not None)
        log(f"Ready for {video.pix_fmt} frames of {video.width}x{video.height}.")
        targets = _targets(sys.stdin.buffer, video, frame)
        # An old output is replaced only once there is something to replace it with.
        if (first := next(targets, None)) is None:
            raise RetinaError("No frame came on standard input. Did the command before this fail?")
        if preview:
            show = stack.enter_context(preview_writer(preview, INPUTS, "", encoder))
        if draft:
            add_rows = stack.enter_context(stimulus_writer(draft, suffix, encoder.patient, how))
        else:
            add_rows = csv_writer(sys.stdout, encoder.patient, how.samples > 0)
        try:
            for number, target in enumerate(chain([first], targets)):
                with _uninterrupted():
                    stimuli = feed(target, FOLLOWS)
                    add_rows(stimuli, [("-", number)])
                    if preview:
                        show(target, stimuli, SECONDS)
                        shown = True
        except (KeyboardInterrupt, BrokenPipeError, RetinaError) as error:
            if not shown:
                raise
            ending = error  # Held back, since a preview is kept only if its writer ends well.
    if ending:
        raise ending


def _targets(stream: BinaryIO, video: RawVideo, frame: Frame) -> Iterator[np.ndarray]:
    return map(frame.place, video.read_grey(stream, OVERSAMPLING * frame.resolution))


def _warm_up(
    encoder: TrainedEncoder, video: RawVideo, how: Encoding, frame: Frame, simulate: bool
) -> None:
    """Load and compile what the first two frames need, in a feed that no real frame follows."""
    noise = io.BytesIO(np.random.default_rng(0).bytes(2 * video.frame_bytes))
    feed = Feed(encoder, how)
    for target in _targets(noise, video, frame):
        feed(target, FOLLOWS)
    if simulate:
        encoder.simulator.simulator(np.zeros(encoder.patient.stimulus_shape))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A first Ctrl-C waits until the block has ended. A second does not."""
    pressed = False

    def press(*_: object) -> None:
        nonlocal pressed
        if pressed:
            raise KeyboardInterrupt
        pressed = True

    if not callable(usual := signal.getsignal(signal.SIGINT)):
        yield  # A background job ignores Ctrl-C.
        return
    signal.signal(signal.SIGINT, press)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed:
        usual(signal.SIGINT, None)
