"""What each cell sees according to a trained model, and what excites it most."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.reading.arrays import spans
from retina_cli.ganglion.analysis.fields import Fields
from retina_cli.ganglion.analysis.measuring import RANK, SAMPLED_BINS, fields_of
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.filters.cells import with_links
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.filter import Filter
from retina_cli.ganglion.filters.fitting import fit_filters
from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.inference.trained import TrainedModel
from retina_cli.ganglion.models.ln import LNReadout

# A model's responses have no noise, so this much of the training movie shows its filters.
BINS_SHOWN = 60_000
PIXELS_PER_BATCH = 1 << 23
ASCENT_STEPS = 30
# The most exciting input is as far from grey as this many pixels of the movie's own contrast.
CONTRAST_BUDGET = 100


def model_fields(model: TrainedModel, recording: Recording) -> Fields:
    """The model's responses to the training movie are analysed as recorded ones would be.

    A gradient would not do: its sign is arbitrary wherever a response has saturated.
    """
    readout, lag = model.network.readout(), model.first_lag
    lags, decays = model.history - readout.session.decay_bins, readout.decays.cpu().numpy()
    excerpt = partial(Excerpt.of, recording, recording.bin_splits["train"], first_lag=lag)
    levels = model.levels_of(recording)

    def respond(start: int, stop: int) -> np.ndarray:
        return np.concatenate(
            list(model.respond(recording.frames_by_bin.part(start, stop), levels))
        )

    def predict(held_out: Excerpt) -> np.ndarray:
        return np.hstack([respond(start, stop + lag)[lag:].T for start, stop in held_out.pieces])

    if isinstance(readout, LNReadout):
        filters = _own_filters(readout)
    else:
        shown = excerpt(lags, most_bins=BINS_SHOWN, respond=respond)
        filters = fit_filters(shown.without_decay(decays), RANK)
    training = excerpt(filters[0].courses.shape[1], most_bins=SAMPLED_BINS)
    return fields_of(with_links(training, filters, decays), recording, training, predict)


def _own_filters(readout: LNReadout) -> list[Filter]:
    session, linear = readout.session, readout.linear
    maps = linear.maps().unflatten(2, (session.height, session.width, -1)).cpu().numpy()
    courses = linear.temporal.flip(2).double().cpu().numpy()
    places = (Place(*at, size) for at, size in zip(session.centres, session.sizes, strict=True))
    return list(map(Filter, maps, courses, places, strict=True))


def most_exciting(
    model: TrainedModel, recording: Recording, fields: Fields, cells: list[int] | None = None
) -> np.ndarray:
    """(cells, history, *frame), newest first: the movies of a fixed contrast, within black and
    white, that the model answers most strongly. Gradient ascent starts at each cell's filter.

    It is grey for a cell with no field. `cells` chooses some by their numbers.
    """
    cells = cells or list(range(len(fields.cells)))
    statistics = measure_statistics(recording, recording.bin_splits["train"])
    gain, offset = model.levels_of(recording).onto(model.levels)
    grey = gain * statistics.pixel_mean + offset
    budget = gain * statistics.pixel_spread * CONTRAST_BUDGET**0.5
    linear = np.zeros((len(cells), model.history, *model.frame_shape), np.float32)
    for movie, cell in zip(linear, cells, strict=True):
        if field := fields.cells[cell].field:
            whole = np.broadcast_to(field.map, model.frame_shape[:2])
            image = np.multiply.outer(whole, field.colours).reshape(model.frame_shape)
            movie[: len(field.time_course)] = np.multiply.outer(field.time_course, image)
    change = _with_length(torch.from_numpy(linear).flip(1).to(model.device), budget)
    has_field = change.flatten(1).any(dim=1)
    for step in range(ASCENT_STEPS):
        gradient = _gradients(model, grey + change, cells)
        gradient[~has_field] = 0
        push = _with_length(gradient, budget * (1 - step / ASCENT_STEPS) / 4)
        change = _with_length(change + push, budget)
        change = change.clamp(model.levels.black - grey, model.levels.white - grey)
    return (grey + change).flip(1).cpu().numpy()


def _with_length(movies: Tensor, length: float) -> Tensor:
    return length * torch.nn.functional.normalize(movies.flatten(1), eps=1e-30).view_as(movies)


def _gradients(model: TrainedModel, windows: Tensor, cells: list[int]) -> Tensor:
    """The gradient of `cells[i]`'s response for window i."""
    gradients: list[Tensor] = []
    for rows in spans(len(windows), PIXELS_PER_BATCH // windows[0].numel()):
        # cuDNN differentiates a recurrent layer only while it is training.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            batch = windows[rows].detach().requires_grad_()
            own = model.network(batch)[:, 0, cells[rows]].diagonal()
            gradients += torch.autograd.grad(own.sum(), batch)
    return torch.cat(gradients)
