"""Each target beside its percept, as a video or a sheet of pictures."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from retina_cli.core.errors import UsageError
from retina_cli.core.storage.outputs import STANDARD_STREAM, Output
from retina_cli.prosthesis.inference.trained import TrainedEncoder

HEIGHT = 224
MOST_ON_A_SHEET, SHEET_COLUMNS = 24, 3
GAP = 8
STILL_SECONDS = 0.1

Show = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@contextmanager
def preview_writer(
    output: Output, inputs: Iterable[Path], stamp: str, encoder: TrainedEncoder
) -> Iterator[Show]:
    """Gives a function to call with blocks of targets, stimuli and their seconds (or NaN).

    Of a target's samples, the first is shown.
    """
    patient, simulator = encoder.patient, encoder.simulator.simulator

    def show(targets: np.ndarray, stimuli: np.ndarray, seconds: np.ndarray) -> None:
        first = stimuli.reshape(len(targets), -1, *patient.stimulus_shape)[:, 0]
        write(targets, simulator(first) / patient.white, seconds)

    with _pair_writer(output, inputs, stamp, patient.layout.aspect) as write:
        yield show


def preview_suffix(output: Output) -> str:
    if output.path == STANDARD_STREAM:
        raise UsageError("Standard output is for the stimuli. Give --preview a file name.")
    return output.suffix(".png", ".jpg", ".jpeg", ".mp4", ".gif")


@contextmanager
def _pair_writer(
    output: Output, inputs: Iterable[Path], stamp: str, aspect: float
) -> Iterator[Show]:
    suffix = preview_suffix(output)
    width = 2 * round(HEIGHT * min(max(aspect, 0.25), 4) / 2)
    # libav writes no comment in a GIF.
    with output.writing(inputs, "" if suffix == ".gif" else stamp) as draft:
        if suffix in (".mp4", ".gif"):
            from retina_cli.prosthesis.inference.video_writer import grey_writer

            with grey_writer(draft.path, (2 * width, HEIGHT), stamp) as write:
                yield lambda targets, percepts, seconds: write(
                    _side_by_side(targets, percepts), np.nan_to_num(seconds, nan=STILL_SECONDS)
                )
        else:
            with _sheet(draft.path, width, stamp) as show:
                yield show


def _side_by_side(targets: np.ndarray, percepts: np.ndarray) -> np.ndarray:
    return (255 * np.concatenate([targets, percepts], axis=2).clip(0, 1)).round().astype(np.uint8)


@contextmanager
def _sheet(path: Path, width: int, stamp: str) -> Iterator[Show]:
    pairs: list[np.ndarray] = []
    yield lambda targets, percepts, _: pairs.extend(
        _side_by_side(targets, percepts)[: MOST_ON_A_SHEET - len(pairs)]
    )
    columns, across, down = min(len(pairs), SHEET_COLUMNS), 2 * width + GAP, HEIGHT + GAP
    sheet = Image.new("L", (columns * across - GAP, -(-len(pairs) // columns) * down - GAP), 255)
    for index, pair in enumerate(pairs):
        enlarged = Image.fromarray(pair).resize((2 * width, HEIGHT), Image.Resampling.NEAREST)
        sheet.paste(enlarged, (index % columns * across, index // columns * down))
    (text := PngImagePlugin.PngInfo()).add_text("Comment", stamp)
    sheet.save(path, pnginfo=text, comment=stamp)
