"""A trained ganglion-cell model, for numpy arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retina_cli.core.errors import RetinaError
from retina_cli.core.reading.arrays import LazyArray
from retina_cli.core.storage.runs import Run
from retina_cli.core.training.devices import choose_device, reuse_freed_memory
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.inference.batches import outputs
from retina_cli.ganglion.models import MODELS, model_class
from retina_cli.ganglion.models.base import CellModel, Shape

FRAMES_TO_JUDGE_SCALE = 16


def load_network(run: Run) -> CellModel:
    if run.model not in MODELS:
        raise RetinaError(f"{run.path} is a {run.model} run, which models no ganglion cells.")
    kind = model_class(run.model)
    with torch.random.fork_rng(devices=[]):
        network = kind(Shape(**run.facts["shape"]), kind.Options(**run.settings["options"]))
    run.restore(network)
    return network.requires_grad_(False)


class TrainedModel:
    """The model of a run. `network` is its torch module."""

    def __init__(self, run: Path | str | Run, device: str = "cpu") -> None:
        self.run, self.device = Run.load(run), choose_device(device)
        self.network = load_network(self.run).to(self.device)
        self.history: int = self.network.history
        self.cells: list[str] = self.run.facts["cells"]
        self.frame_shape = (self.network.shape.height, self.network.shape.width)
        self.black, self.white = self.network.pixel_range.tolist()

    def predict(self, movie: Any) -> np.ndarray:
        """A movie (T, H, W) to rates (T, cells). The first `history` rows are NaN."""
        return np.concatenate(list(self.predict_blocks(LazyArray("The movie", np.asarray(movie)))))

    def predict_blocks(self, movie: Any) -> Iterator[np.ndarray]:
        """`predict` a block of rows at a time, for a movie on disk."""
        if tuple(movie.shape[1:]) != self.frame_shape or not len(movie):
            height, width = self.frame_shape
            raise RetinaError(
                f"The movie has shape {movie.shape}, and {self.run.path} needs (T, {height}, "
                f"{width})."
            )
        reuse_freed_memory()
        places = np.linspace(0, len(movie) - 1, min(len(movie), FRAMES_TO_JUDGE_SCALE)).astype(int)
        factor = self.pixel_factor(np.concatenate([movie[at : at + 1] for at in places]))
        yield np.full((min(self.history, len(movie)), len(self.cells)), np.nan, np.float32)
        for block in outputs(self.network, _Rescaled(movie, factor), self.history):
            yield block.cpu().numpy()

    def pixel_factor(self, frames: np.ndarray) -> float:
        """Floats in [0, 1] and 8-bit pixels mean the same, whichever the model was trained on."""
        if (
            self.white == 255
            and frames.dtype.kind in "fb"
            and 0 <= frames.min() <= frames.max() <= 1
        ):
            return 255.0
        return 1 / 255 if (self.black, self.white) == (0, 1) and frames.max() > 2 else 1.0

    def stream(self) -> "Stream":
        return Stream(self)

    def recording(self, path: Path | None = None) -> Recording:
        """The recording at `path`, which must be of the same cells, or else the one trained on."""
        if path is None:
            # Where it was, where it was from the working folder, and beside a moved `runs` folder.
            absolute, relative = map(Path, self.run.facts["data_paths"])
            for place in (relative, self.run.path.resolve().parent.parent / relative, absolute):
                if (store := Run.peek(place)) and store.identity == self.run.settings["data"]:
                    return Recording(place)
            raise RetinaError(
                f"{self.run.path} was trained on {relative}, which is gone or has changed. "
                "Pass --data STORE."
            )
        recording = Recording(path)
        same_rate = abs(recording.frame_rate / self.network.shape.frame_rate - 1) < 0.05
        for what, same in (
            ("cells", recording.cells == self.cells),
            ("frame size", recording.frames.shape[1:] == self.frame_shape),
            ("frame rate", same_rate),
            ("units", recording.units == self.run.facts["units"]),
        ):
            if not same:
                raise RetinaError(f"{self.run.path} and {path} do not match in their {what}.")
        return recording


class _Rescaled:
    def __init__(self, movie: Any, factor: float) -> None:
        self.movie, self.factor = movie, factor

    def __len__(self) -> int:
        return len(self.movie)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.multiply(self.movie[rows], self.factor, dtype=np.float32)


class Stream:
    """One frame in, the cells' rates out. The call with frame t gives row t of `predict`.

    That row depends on earlier frames only. `upcoming` is row t + 1, which already includes
    frame t, for a closed loop that wants it early.
    """

    def __init__(self, model: TrainedModel) -> None:
        self._model = model
        self.reset()

    def reset(self) -> None:
        """Forget the past, as between trials."""
        self._step, self._seen = self._model.network.streamer(), 0
        self.upcoming = np.full(len(self._model.cells), np.nan, np.float32)

    @torch.no_grad()
    def __call__(self, frame: Any) -> np.ndarray:
        frame, model = np.asarray(frame), self._model
        if frame.shape != model.frame_shape or (
            frame.dtype.kind == "f" and not np.isfinite(frame).all()
        ):
            raise RetinaError(
                f"A frame must be finite, of shape {model.frame_shape}. This is {frame.shape}."
            )
        pixels = np.multiply(frame, model.pixel_factor(frame), dtype=np.float32)
        rates, current = self._step(torch.from_numpy(pixels).to(model.device)), self.upcoming
        self._seen += 1
        self.upcoming = rates.cpu().numpy() if self._seen >= model.history else current.copy()
        return current
