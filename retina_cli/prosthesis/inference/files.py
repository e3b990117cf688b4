"""From picture and video files to a file of stimuli, in constant memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from retina_cli.core.errors import UsageError
from retina_cli.core.reading.arrays import files_among
from retina_cli.core.reading.folders import list_sources
from retina_cli.core.reporting.progress import progress
from retina_cli.core.storage.npy import npy_writer
from retina_cli.core.storage.outputs import STANDARD_STREAM, Output, stamp_for
from retina_cli.prosthesis.data.framing import read_targets
from retina_cli.prosthesis.inference.preview import preview_writer
from retina_cli.prosthesis.inference.stimulus_tables import csv_writer
from retina_cli.prosthesis.inference.trained import Encoding, Feed, TrainedEncoder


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
    files, feed, done = files_among(*sources), Feed(encoder, how), 0
    with ExitStack() as stack:
        draft = stack.enter_context(output.writing(files))
        if as_csv:
            add_rows = stack.enter_context(csv_writer(draft, encoder.electrodes, how.samples > 0))
        else:
            append = stack.enter_context(npy_writer(draft))
        if preview:
            stamp = stamp_for("preview", encoder.run.store.content, how, fit, *sources)
            show = stack.enter_context(preview_writer(preview, files, stamp, frame.aspect))
        report = stack.enter_context(progress("Encoding", None))
        for block in read_targets(sources, frame):
            targets, seconds, origins = block
            stimuli = feed(targets, block.follows(how.video))
            if as_csv:
                add_rows(stimuli, origins)
            else:
                append(stimuli)
            if preview:
                shown = stimuli[:, 0] if how.samples else stimuli
                show(targets, encoder.simulator.simulator(shown) / encoder.patient.white, seconds)
            report(done := done + len(targets))
