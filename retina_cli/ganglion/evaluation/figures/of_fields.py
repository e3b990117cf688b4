"""`plot mosaic` and `plot cells`, from a run or from a recording alone."""

from pathlib import Path

from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.analysis.cell_types import cell_types
from retina_cli.ganglion.analysis.measuring import model_fields, recording_fields
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.evaluation.figures.cells import cells
from retina_cli.ganglion.evaluation.figures.mosaic import mosaic
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.runs import CellRun


def of_run(kind: str, run: CellRun, data: Path | None, device: str) -> Figure:
    model = TrainedModel(run, device)
    return of_recording(kind, model.recording(data), model)


def of_recording(kind: str, recording: Recording, model: TrainedModel | None = None) -> Figure:
    if kind == "mosaic" and recording.frames.shape[1:3] == (1, 1):
        raise RetinaError(
            f"{recording.path} has a full-field movie, which places no cell, so it has no mosaic. "
            "Try: retina plot cells"
        )
    fields = model_fields(model, recording) if model else recording_fields(recording)
    source = recording.name + (f", according to {model.run.path.name}" if model else "")
    return mosaic(fields, cell_types(fields), source) if kind == "mosaic" else cells(fields, source)
