"""A trained ganglion-cell model, for numpy arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from retina_cli.core.errors import RetinaError, system_failures
from retina_cli.core.reading.arrays import as_array, open_array
from retina_cli.core.training.devices import choose_device, reuse_freed_memory
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.inference.batches import Movie, outputs
from retina_cli.ganglion.runs import CellRun

FRAMES_TO_JUDGE_SCALE = 16
# Rates that differ by less than this share count as one, as a monitor's 59.94 and 60 Hz do.
RATE_TOLERANCE = 0.05


def same_frame_rate(first: float, second: float) -> bool:
    return abs(first / second - 1) < RATE_TOLERANCE


class TrainedModel:
    """The cell model of a run, which predicts that run's cells from any movie.

    `cells` names the columns of its predictions, `history` is the number of frames that one
    needs, and `network` is the torch module.

    Arguments:
        run: The folder that `train` made.
        device: "cpu", "cuda" or "auto".

    Example:
        >>> from retina_cli import Recording, synthesize, train
        >>> recording = Recording(synthesize(cells=2, frames=500, height=8, width=8))
        >>> model = TrainedModel(train("ln", data=recording, steps=5))
        >>> model.predict(recording.frames[:100]).shape
        (100, 2)
    """

    @system_failures()
    def __init__(self, run: Path | str | CellRun, device: str = "cpu") -> None:
        self.run, self.device = CellRun.load(run), choose_device(device)
        self.network = self.run.network().to(self.device)
        self.history, self.cells = self.network.history, self.run.facts.cells
        self.frame_shape: tuple[int, int] = self.network.readout().session.frame_shape
        self.black, self.white = self.network.readout().pixel_range.tolist()

    @system_failures()
    def predict(self, movie: ArrayLike | Path) -> np.ndarray:
        """Rates (T, cells) in the recording's units. The first `history` rows are NaN.

        Arguments:
            movie: Frames (T, H, W), as an array, a file or "FILE:KEY".
        """
        frames = movie if isinstance(movie, str | Path) else as_array(movie, "The movie")
        return np.concatenate(list(self.predict_blocks(open_array(frames, "The movie"))))

    def predict_blocks(self, movie: Movie) -> Iterator[np.ndarray]:
        """`predict` a block of rows at a time, for a movie on disk."""
        if tuple(movie.shape[1:]) != self.frame_shape:
            height, width = self.frame_shape
            raise RetinaError(
                f"The movie has shape {movie.shape}, and {self.run.path} needs (T, {height}, "
                f"{width})."
            )
        reuse_freed_memory()
        length = movie.shape[0]
        places = np.linspace(0, length - 1, min(length, FRAMES_TO_JUDGE_SCALE)).astype(int)
        factor = self.pixel_factor(np.concatenate([movie[at : at + 1] for at in places]))
        yield np.full((min(self.history, length), len(self.cells)), np.nan, np.float32)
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
        """A function to call with one frame at a time, for a closed loop."""
        return Stream(self)

    def recording(self, path: Path | None = None) -> Recording:
        """The recording at `path`, which must be of the same cells, or else the one trained on."""
        if path is None:
            if recording := self.run.find_recording():
                return recording
            raise RetinaError(
                f"{self.run.path} was trained on {self.run.facts.data_paths[1]}, which is gone or "
                "has changed. Train it again, or pass --data STORE."
            )
        recording, trained_on = Recording(path), self.run.settings.data
        for what, same in (
            ("cells", recording.cells == self.cells),
            ("frame size", recording.frames.shape[1:] == self.frame_shape),
            ("frame rate", same_frame_rate(recording.frame_rate, trained_on.frame_rate)),
            ("units", recording.units == trained_on.units),
        ):
            if not same:
                raise RetinaError(f"{self.run.path} and {path} do not match in their {what}.")
        return recording


class _Rescaled:
    def __init__(self, movie: Movie, factor: float) -> None:
        self.movie, self.shape, self.factor = movie, movie.shape, factor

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
    def __call__(self, frame: ArrayLike) -> np.ndarray:
        frame, model = as_array(frame, "The frame"), self._model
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
