"""`plot mosaic` and `plot cells`, from a run or from a recording alone."""

import numpy as np
from matplotlib.figure import Figure

from retina_cli.core.errors import RetinaError
from retina_cli.ganglion.analysis.saving import training_excerpt
from retina_cli.ganglion.analysis.sources import FieldSource
from retina_cli.ganglion.evaluation.figures.cells import cells, choose_cells
from retina_cli.ganglion.evaluation.figures.mosaic import mosaic
from retina_cli.ganglion.filters.averages import spike_triggered_average
from retina_cli.ganglion.filters.patterns import checks_of


def draw_fields(kind: str, source: FieldSource) -> Figure:
    recording, model = source.recording, source.model
    name = recording.name + (f", according to {model.run.path.name}" if model else "")
    full_field = checks_of(recording).shape == (1, 1)
    if kind == "mosaic":
        if full_field:
            raise RetinaError(
                f"{recording.path} has a full-field movie, which places no cell, so it has no "
                "mosaic. Try: retina plot cells"
            )
        return mosaic(source.fields, source.types, name)
    shown = choose_cells(source.fields)
    return cells(source.fields, shown, name, *([] if full_field else _movies(source, shown)))


def _movies(source: FieldSource, shown: list[int]) -> list[np.ndarray]:
    """The spike-triggered averages, and a model's most exciting inputs."""
    excerpt, baseline = training_excerpt(source.fields, source.recording)
    movies = [spike_triggered_average(excerpt.of_cells(shown), baseline[shown])]
    if model := source.model:
        from retina_cli.ganglion.analysis.of_models import most_exciting

        pixels = most_exciting(model, source.recording, source.fields, shown)
        movies.append(np.interp(pixels, model.levels, (-1, 1)))
    return movies
