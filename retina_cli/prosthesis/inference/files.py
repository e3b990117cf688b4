"""From picture and video files to a file of stimuli, in constant memory."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retina_cli.core.errors import RetinaError, UsageError
from retina_cli.core.reading.arrays import npy_writer
from retina_cli.core.reporting.escapes import for_spreadsheet
from retina_cli.core.reporting.progress import progress
from retina_cli.core.storage.outputs import output_file
from retina_cli.prosthesis.data.framing import frame_rate_of, list_sources, read_targets
from retina_cli.prosthesis.inference.preview import preview_writer
from retina_cli.prosthesis.inference.trained import TrainedEncoder


def encode_files(
    encoder: TrainedEncoder,
    inputs: Sequence[Path],
    output: Path,
    *,
    preview: Path | None = None,
    fit: str = "contain",
    seed: int = 0,
    force: bool = False,
    **options: Any,
) -> Path:
    """One row for each picture or frame, in order. `options` go to `TrainedEncoder.encode`."""
    if output.suffix.lower() not in (".npy", ".csv"):
        raise UsageError(f"{output} must end in .npy or .csv.")
    sources, frame = list_sources(inputs), encoder.frame(fit)
    random, done = torch.Generator().manual_seed(seed), 0
    with ExitStack() as stack:
        write = stack.enter_context(
            _stimulus_writer(stack.enter_context(output_file(output, force)), encoder.electrodes)
        )
        if preview:
            draft = stack.enter_context(output_file(preview, force))
            show = stack.enter_context(
                preview_writer(draft, frame.aspect, frame_rate_of(sources[0]))
            )
        report = stack.enter_context(progress("Encoding", None))
        for targets in read_targets(sources, frame):
            write(stimuli := encoder.encode(targets, seed=random, **options))
            if preview:
                show(
                    targets,
                    encoder.simulator.simulator(stimuli if stimuli.ndim == 2 else stimuli[:, 0]),
                )
            report(done := done + len(targets))
        if not done:
            raise RetinaError(f"{sources[0]} holds no frame.")
    return output


@contextmanager
def _stimulus_writer(path: Path, electrodes: list[str]) -> Iterator[Callable[[np.ndarray], object]]:
    if path.suffix.lower() == ".npy":
        with npy_writer(path) as writer:
            yield writer.append
        return
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(map(for_spreadsheet, electrodes))
        yield lambda stimuli: rows.writerows(
            (stimuli + 0.0).reshape(-1, len(electrodes)).astype(str)
        )
