"""What a report shows of cell models, for each recording that they were trained on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from retina_cli.core.reporting.pages import Pages
from retina_cli.ganglion.analysis.sources import FieldSource
from retina_cli.ganglion.evaluation.columns import VALIDATION_R
from retina_cli.ganglion.evaluation.figures.field_charts import Space
from retina_cli.ganglion.evaluation.figures.mosaic import mosaic
from retina_cli.ganglion.evaluation.figures.pages import cell_pages
from retina_cli.ganglion.evaluation.figures.traces import traces_of
from retina_cli.ganglion.evaluation.scored_frames import ScoredFrames
from retina_cli.ganglion.runs import CellRun


def for_report(
    runs: Sequence[CellRun], data: Path | None, device: str
) -> Iterator[tuple[str, Figure] | Pages]:
    # Validation scores compare only among runs that were validated on the same sessions.
    by_data: dict[str, dict[str, CellRun]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -run.facts.best.get(VALIDATION_R.name, -1)):
        by_data[run.settings.validated_on].setdefault(run.model, run)
    for models in by_data.values():
        entries = ScoredFrames.by_run(list(models.values()), data, device, "test")
        for rivals in zip(*entries, strict=True):
            yield from _session(rivals)


def _session(rivals: Sequence[ScoredFrames]) -> Iterator[tuple[str, Figure] | Pages]:
    best = rivals[0]
    yield f"Responses in {best.name}, from each model's best run on validation", traces_of(rivals)
    cells = FieldSource(best.recording, best.model)
    fields, types = cells.fields, cells.types
    if any(types):
        shown = "Mosaics" if Space.of(fields).sides else "Time courses"
        source = f"According to {best.model.run.path.name}"
        yield f"{shown} of the cell types in {best.name}", mosaic(fields, types, source)
    yield cell_pages(best, fields, types)
