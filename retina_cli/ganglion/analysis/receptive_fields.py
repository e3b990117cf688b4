"""What each cell sees, according to a trained model. Movies here run by lag, from 1."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from retina_cli.core.reading.arrays import spans
from retina_cli.core.reporting.records import Record
from retina_cli.core.resources import require_memory
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.data.statistics import measure_statistics
from retina_cli.ganglion.data.windows import spread_sample, usable
from retina_cli.ganglion.filters.averages import spike_triggered_average
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.inference.trained import TrainedModel

# A cell's field is the mean gradient at its strongest windows among this many frames.
FRAMES_TO_SEARCH = 4000
WINDOWS_PER_CELL = 16
FRAMES_FOR_MEAN = 500
PIXELS_PER_BATCH = 1 << 23
ASCENT_STEPS = 30
# The most exciting input is as far from grey as this many pixels of the movie's own contrast.
CONTRAST_BUDGET = 100


@dataclass
class ReceptiveFields:
    """Each cell's mean gradient (cells, lags, H, W), as one map times one time course."""

    maps: np.ndarray
    """(cells, H, W), peaking at 1."""
    time_courses: np.ndarray
    """(cells, lags), of unit length. Positive means that light excites."""
    frame_rate: float

    def outline(self, cell: int) -> tuple[np.ndarray, np.ndarray]:
        """The centre (row, column) and covariance of the Gaussian that has the map's core."""
        from scipy import ndimage

        image = self.maps[cell]
        smooth = ndimage.gaussian_filter(image, 0.7)
        regions, _ = ndimage.label(smooth >= 0.2 * smooth.max())
        weights = np.maximum(image, 1e-9) * (regions == regions.flat[smooth.argmax()])
        points = np.indices(image.shape).reshape(2, -1)
        # A Gaussian cut at a fifth of its peak keeps 0.6 of its variance.
        covariance = np.cov(points, aweights=weights.ravel(), ddof=0) / 0.6 + np.eye(2) / 12
        return np.average(points, axis=1, weights=weights.ravel()), covariance

    def describe(self, cell: int) -> Record:
        course = self.time_courses[cell]
        if not course.any():
            return {"polarity": "silent"}
        # The first large lobe names the cell: the rebound after it may be the larger one.
        sign = np.sign(course[np.argmax(np.abs(course) >= 0.6 * np.abs(course).max())])
        (row, column), covariance = self.outline(cell)
        return {
            "polarity": "ON" if sign > 0 else "OFF",
            "row": float(row),
            "column": float(column),
            "sigma_pixels": float(np.linalg.det(covariance) ** 0.25),
            "peak_ms": float(1000 * (np.argmax(sign * course) + 1) / self.frame_rate),
        }


def receptive_fields(model: TrainedModel, recording: Recording) -> ReceptiveFields:
    """Gradients of each cell's rate, averaged over the training windows that drive it hardest."""
    history = model.warm_up
    sample = spread_sample(recording.bin_splits["train"], FRAMES_TO_SEARCH, 10 * history + 200)
    ranges = usable(sample, history, "training")
    starts = np.concatenate([np.arange(start, stop - history) for start, stop in ranges])
    levels = model.levels_of(recording)
    gain, offset = levels.onto(model.levels)
    movies = (recording.frames_by_bin.part(start, stop) for start, stop in ranges)
    parts = (np.concatenate(list(model.respond(movie, levels)))[history:] for movie in movies)
    rates = torch.from_numpy(np.concatenate(list(parts)))
    even = starts[:: max(1, len(starts) // FRAMES_FOR_MEAN)].tolist()
    usual = torch.from_numpy(recording.frames_by_bin.gather(even, 1)).float().mean(dim=0)
    maps, courses = [], []
    for cell, chosen in enumerate(
        rates.topk(min(WINDOWS_PER_CELL, len(rates)), dim=0).indices.T.cpu()
    ):
        windows = torch.from_numpy(
            recording.frames_by_bin.gather(starts[chosen].tolist(), model.history)
        ).to(model.device)
        gradient = (
            _gradients(model, gain * windows.float() + offset, torch.full((len(windows),), cell))
            .mean(dim=0)
            .flip(0)
        )
        left, values, right = torch.linalg.svd(gradient.flatten(1).cpu(), full_matrices=False)
        peak = right[0, right[0].abs().argmax()]
        # Where a rate has saturated it may fall a little, so the gradient's sign is arbitrary. The
        # right one makes the strongest windows drive the cell more than the usual frame does.
        excess = (windows.float().mean(dim=0).cpu() - usual).flip(0).flatten(1)
        left = left * torch.where(left[:, 0] @ excess @ right[0] < 0, -1, 1)
        maps.append((right[0] / peak).view(model.frame_shape) * (values[0] > 0))
        courses.append(left[:, 0] * peak.sign() * (values[0] > 0))
    return ReceptiveFields(
        torch.stack(maps).numpy(), torch.stack(courses).numpy(), recording.bin_rate
    )


def most_exciting(
    model: TrainedModel, fields: ReceptiveFields, grey: float, contrast: float
) -> np.ndarray:
    """(cells, lags, H, W): the movies of a fixed contrast, within black and white, that the model
    answers most strongly. Gradient ascent starts at each cell's linear filter."""
    budget = contrast * CONTRAST_BUDGET**0.5
    linear = torch.from_numpy(fields.time_courses[:, :, None, None] * fields.maps[:, None]).flip(1)
    change = _with_length(linear.to(model.device), budget)
    cells = torch.arange(len(change))
    for step in range(ASCENT_STEPS):
        gradient = _gradients(model, grey + change, cells)
        change = _with_length(
            change + _with_length(gradient, budget * (1 - step / ASCENT_STEPS) / 4), budget
        )
        change = change.clamp(model.levels.black - grey, model.levels.white - grey)
    return (grey + change).flip(1).cpu().numpy()


def _with_length(movies: Tensor, length: float) -> Tensor:
    return length * torch.nn.functional.normalize(movies, dim=(1, 2, 3), eps=1e-30)  # type: ignore[arg-type]


def _gradients(model: TrainedModel, windows: Tensor, cells: Tensor) -> Tensor:
    """The gradient of cell `cells[i]`'s rate for window i."""
    gradients: list[Tensor] = []
    for rows in spans(len(windows), max(1, PIXELS_PER_BATCH // windows[0].numel())):
        with torch.enable_grad():
            batch = windows[rows].detach().requires_grad_()
            rates = model.network(batch)[:, 0].gather(1, cells[rows, None].to(batch.device))
            gradients += torch.autograd.grad(rates.sum(), batch)
    return torch.cat(gradients)


def describe_cells(
    model: TrainedModel, recording: Recording
) -> tuple[ReceptiveFields, dict[str, np.ndarray]]:
    """The receptive fields, and every array that `retina fields` saves."""
    size = len(model.cells) * model.history * int(np.prod(model.frame_shape))
    require_memory(32 * size, "Import fewer cells or smaller frames, or leave -o out.")
    fields, ranges = receptive_fields(model, recording), recording.bin_splits["train"]
    statistics = measure_statistics(recording, ranges)
    gain, offset = model.levels_of(recording).onto(model.levels)
    return fields, {
        "cells": np.array(model.cells),
        "sta": spike_triggered_average(
            Excerpt.of(recording, ranges, model.history), statistics.baseline
        ),
        "field": fields.maps,
        "time_course": fields.time_courses,
        "most_exciting": most_exciting(
            model, fields, gain * statistics.pixel_mean + offset, gain * statistics.pixel_spread
        ),
    }
