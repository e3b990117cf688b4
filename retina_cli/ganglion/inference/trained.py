"""A trained ganglion-cell model, for any movie that `import` would take."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from retina_cli.core.errors import RetinaError, UsageError, listing, system_failures
from retina_cli.core.reading.arrays import as_array
from retina_cli.core.storage.manifests import Store
from retina_cli.core.training.devices import choose_device, reuse_freed_memory
from retina_cli.ganglion.data.faults import check_usable
from retina_cli.ganglion.data.levels import EIGHT_BITS, Levels, given_levels, levels_for_model
from retina_cli.ganglion.data.recordings import Recording
from retina_cli.ganglion.importing.axes import arrange_for_model
from retina_cli.ganglion.importing.movies import declared_frame_rate, extent_of, open_movie
from retina_cli.ganglion.inference.batches import Movie, outputs
from retina_cli.ganglion.inference.stream import Stream
from retina_cli.ganglion.runs import CellRun

# Rates or sizes that differ by less than this share count as one, as 59.94 and 60 Hz do.
TOLERANCE = 0.05


def _check_close(run: CellRun, what: str, ours: float | None, theirs: float | None) -> None:
    if ours and theirs and abs(theirs / ours - 1) >= TOLERANCE:
        raise RetinaError(
            f"{run.path} and this movie do not match in their {what}: {ours:.4g} and {theirs:.4g}."
        )


def check_same_sampling(run: CellRun, recording: Recording) -> None:
    """A model's weights are laid out in the bins and pixels that it was trained on."""
    trained = run.settings.data
    _check_close(run, "frame rate", trained.frame_rate, recording.frame_rate)
    _check_close(run, "bins per frame", trained.bins_per_frame, recording.bins_per_frame)
    _check_close(run, "microns a pixel", trained.pixel_um, recording.facts.pixel_um)


class TrainedModel:
    """The cell model of a run, which predicts that run's cells from any movie.

    `cells` names the columns of its predictions, `history` is the number of bins that one needs,
    `levels` is its black and white, and `network` is the torch module.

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
        self.levels = Levels(*self.network.readout().pixel_range.tolist())
        self.bins_per_frame = self.run.settings.data.bins_per_frame
        usual_type = "uint8" if self.levels == EIGHT_BITS else "float32"
        self._pixel_type = self.run.facts.pixel_type or usual_type

    @system_failures()
    def predict(
        self,
        movie: ArrayLike | os.PathLike[str],
        *,
        black: float | None = None,
        white: float | None = None,
        frame_rate: float | None = None,
        pixel_um: float | None = None,
        channel: int | None = None,
    ) -> np.ndarray:
        """Responses (bins, cells) in the recording's units, with NaN for each trial's first bins.

        Pixels are converted to the model's own levels. A movie at another frame rate or pixel size
        is refused, as are pixels whose scale could be either of two.

        Arguments:
            movie: Any stimulus that `import_recording` takes, or a recording.
            black, white: The values of those, if the pixels' type leaves it open.
            frame_rate, pixel_um: The movie's, to be checked against the model's.
            channel: The one to take of a colour movie, from 0.
        """
        blocks = self.predict_blocks(
            movie, given_levels(black, white), frame_rate, pixel_um, channel
        )
        return np.concatenate(list(blocks))

    def predict_blocks(
        self,
        source: ArrayLike | os.PathLike[str],
        levels: Levels | None,
        frame_rate: float | None,
        pixel_um: float | None,
        channel: int | None,
    ) -> Iterator[np.ndarray]:
        """`predict` a block of rows at a time, in bounded memory."""
        trained = self.run.settings.data
        trials: list[Movie]
        if isinstance(source, str | os.PathLike) and Store.peek(Path(source)):
            if levels or frame_rate or pixel_um or channel is not None:
                raise UsageError("A recording knows its own levels, rate, pixel size and colours.")
            recording = Recording(Path(source))
            trials, levels = [*recording.trials()], self.levels_of(recording)
            frame_rate, pixel_um = recording.frame_rate, recording.facts.pixel_um
            if recording.frames.shape[1:] != self.frame_shape:
                raise RetinaError(
                    f"{source} has frames of shape {recording.frames.shape[1:]}, and "
                    f"{self.run.path} needs (T, {self.frame_shape[0]}, {self.frame_shape[1]})."
                )
        else:
            is_file = isinstance(source, str | Path)
            array = open_movie(Path(str(source)) if is_file else as_array(source, "The movie"))
            movie = arrange_for_model(array, self.frame_shape, channel)
            trials, frame_rate = [*movie.trials()], frame_rate or declared_frame_rate(array)
            levels = levels or (Levels(*array.levels) if array.levels else None)
            levels = levels or levels_for_model(extent_of(movie), self.levels, self._pixel_type)
        _check_close(self.run, "frame rate", trained.frame_rate, frame_rate)
        _check_close(self.run, "microns a pixel", trained.pixel_um, pixel_um)
        for trial in trials:
            yield from self.respond(_ByBin(trial, self.bins_per_frame), levels)

    def respond(self, movie: Movie, levels: Levels) -> Iterator[np.ndarray]:
        """Blocks of responses to a movie that has a frame for each bin, and these levels."""
        reuse_freed_memory()
        yield np.full((min(self.history, movie.shape[0]), len(self.cells)), np.nan, np.float32)
        for block in outputs(
            self.network, _Converted(movie, *levels.onto(self.levels)), self.history
        ):
            yield block.cpu().numpy()

    def stream(self, *, black: float | None = None, white: float | None = None) -> Stream:
        """A function to call with one frame at a time, for a closed loop.

        Arguments:
            black, white: The values of those, if the first frame's type leaves it open.
        """
        return Stream(
            self.network, self.bins_per_frame, self._pixel_type, given_levels(black, white)
        )

    def levels_of(self, recording: Recording) -> Levels:
        """A recording's black and white. Where nothing declared them, its own extremes may differ
        from the model's by chance, so its pixels are judged as those of a plain array are."""
        if recording.identity == self.run.settings.data:
            return self.levels
        if recording.facts.levels_declared:
            return recording.levels
        try:
            return levels_for_model(recording.extent, self.levels, self._pixel_type)
        except RetinaError as error:
            raise RetinaError(f"Import {recording.path} again. {error}") from error

    def recording(self, path: Path | None = None) -> Recording:
        """The recording at `path`, which must be of the same cells, or else the one trained on."""
        if path is None:
            if recording := self.run.find_recording():
                return recording
            raise RetinaError(
                f"{self.run.path} was trained on {self.run.facts.data_paths[1]}, which is gone or "
                "has changed. Train it again, or pass --data STORE."
            )
        recording = Recording(path)
        check_usable(recording, self.history / recording.bin_rate)
        for what, ours, theirs in (
            ("cells", self.cells, recording.cells),
            ("frame size", self.frame_shape, recording.frames.shape[1:]),
            ("units", [self.run.settings.data.units], [recording.units]),
        ):
            if ours != theirs:
                raise RetinaError(
                    f"{self.run.path} and {path} do not match in their {what}: "
                    f"({listing(map(str, ours), 4)}) and ({listing(map(str, theirs), 4)})."
                )
        check_same_sampling(self.run, recording)
        return recording


@dataclass
class _ByBin:
    """Each frame once for each of its bins."""

    movie: Movie
    bins: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.movie.shape[0] * self.bins, *self.movie.shape[1:])

    def __getitem__(self, rows: slice) -> np.ndarray:
        first = rows.start // self.bins
        frames = self.movie[first : -(-rows.stop // self.bins)]
        if self.bins == 1:
            return frames
        return frames[np.arange(rows.start, rows.stop) // self.bins - first]


@dataclass
class _Converted:
    movie: Movie
    gain: float
    offset: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.movie.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        pixels = np.multiply(self.movie[rows], self.gain, dtype=np.float32)
        return np.add(pixels, self.offset, out=pixels) if self.offset else pixels
