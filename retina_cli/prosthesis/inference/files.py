"""From picture and video files to a file of stimuli, in constant memory."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from retina_cli.core.reading.arrays import files_among
from retina_cli.core.reading.folders import list_sources
from retina_cli.core.reporting.progress import progress
from retina_cli.core.storage.npy import npy_writer
from retina_cli.core.storage.outputs import Draft, Output, stamp_for
from retina_cli.prosthesis.data.framing import Frame, read_targets
from retina_cli.prosthesis.inference.preview import preview_writer
from retina_cli.prosthesis.inference.stimulus_tables import AddRows, Origin, csv_writer
from retina_cli.prosthesis.inference.trained import Encoding, Feed, TrainedEncoder
from retina_cli.prosthesis.patient.description import Patient


def encode_files(
    encoder: TrainedEncoder,
    inputs: Sequence[Path],
    output: Output,
    how: Encoding,
    frame: Frame,
    preview: Output | None = None,
) -> None:
    """One row for each picture or frame, in order."""
    suffix, sources = output.suffix(".npy", ".csv"), list_sources(inputs)
    files, feed, done = files_among(*sources), Feed(encoder, how), 0
    with ExitStack() as stack:
        draft = stack.enter_context(output.writing(files))
        add_rows = stack.enter_context(stimulus_writer(draft, suffix, encoder.patient, how))
        if preview:
            stamp = stamp_for("preview", encoder.run.store.content, how, frame, *sources)
            show = stack.enter_context(preview_writer(preview, files, stamp, encoder))
        report = stack.enter_context(progress("Encoding", None))
        for block in read_targets(sources, frame):
            targets, seconds, origins = block
            stimuli = feed(targets, block.follows(how.video))
            add_rows(stimuli, origins)
            if preview:
                show(targets, stimuli, seconds)
            report(done := done + len(targets))


@contextmanager
def stimulus_writer(
    draft: Draft, suffix: str, patient: Patient, how: Encoding
) -> Iterator[AddRows]:
    """Gives a function that appends stimuli to a .npy or .csv file."""
    if suffix == ".npy":
        with npy_writer(draft) as append:
            yield lambda stimuli, _: append(stimuli)
        return

    def add_rows(stimuli: np.ndarray, origins: Sequence[Origin]) -> None:
        write(stimuli, origins)
        draft.compare()

    with draft.path.open("w", newline="", encoding="utf-8") as file:
        write = csv_writer(file, patient, how.samples > 0)
        yield add_rows
