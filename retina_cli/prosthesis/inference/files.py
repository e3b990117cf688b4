"""From picture and video files to a file of stimuli, in constant memory."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import files_among
from retina_cli.core.reading.pictures import frame_rate_of, list_sources
from retina_cli.core.reporting.escapes import for_spreadsheet
from retina_cli.core.reporting.progress import progress
from retina_cli.core.storage.npy import npy_writer
from retina_cli.core.storage.outputs import STANDARD_STREAM, Draft, Output, stamp_for
from retina_cli.prosthesis.data.framing import read_targets
from retina_cli.prosthesis.inference.preview import preview_writer
from retina_cli.prosthesis.inference.trained import Encoding, TrainedEncoder


def encode_files(
    encoder: TrainedEncoder,
    inputs: Sequence[Path],
    output: Output,
    how: Encoding,
    fit: str = "contain",
    preview: Output | None = None,
) -> None:
    """One row for each picture or frame, in order."""
    as_csv = output.suffix(".npy", ".csv") == ".csv"
    if preview and preview.path == STANDARD_STREAM:
        raise UsageError("Standard output is for the stimuli. Give --preview a file name.")
    sources, frame = list_sources(inputs), encoder.frame(fit)
    files, random, done = files_among(*sources), torch.Generator().manual_seed(how.seed), 0
    with ExitStack() as stack:
        draft = stack.enter_context(output.writing(files))
        write = stack.enter_context(
            _csv_writer(draft, encoder.electrodes) if as_csv else npy_writer(draft)
        )
        if preview:
            stamp = stamp_for("preview", encoder.run.store.content, how, fit, *sources)
            show = stack.enter_context(
                preview_writer(preview, files, stamp, frame.aspect, frame_rate_of(sources[0]))
            )
        report = stack.enter_context(progress("Encoding", None))
        for targets in read_targets(sources, frame):
            write(stimuli := encoder.encode_with(targets, how, random))
            if preview:
                shown = stimuli[:, 0] if how.samples else stimuli
                show(targets, encoder.simulator.simulator(shown))
            report(done := done + len(targets))
        if not done:
            raise RetinaError(f"{sources[0]} holds no frame.")


@contextmanager
def _csv_writer(draft: Draft, electrodes: list[str]) -> Iterator[Callable[[np.ndarray], None]]:
    def append(stimuli: np.ndarray) -> None:
        rows.writerows((stimuli + 0.0).reshape(-1, len(electrodes)).astype(str))  # No "-0.0".
        file.flush()
        draft.compare()

    with draft.path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(map(for_spreadsheet, electrodes))
        yield append
