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
from retina_cli.ganglion.data.rows import by_bin
from retina_cli.ganglion.data.sampling import check_alike
from retina_cli.ganglion.importing.axes import arrange_for_model
from retina_cli.ganglion.importing.movies import declared_frame_rate, extent_of, open_movie
from retina_cli.ganglion.inference.batches import Movie, outputs
from retina_cli.ganglion.inference.stream import Stream
from retina_cli.ganglion.runs import CellRun


class TrainedModel:
    """The cell model of one session of a run, which predicts those cells from any movie.

    `cells` names the columns of its predictions. Each prediction is made from `history` bins of
    the movie, which end `first_lag` bins before it. The first `warm_up` rows of a trial have too
    little movie behind them, and are NaN. `levels` holds the pixel values of black and white, and
    `network` is the torch module.

    Arguments:
        run: The folder that `train` made.
        device: "cpu", "cuda" or "auto".
        session: Of a run that has several: the recording's name, or its number from 0.

    Example:
        >>> from retina_cli import Recording, synthesize, train
        >>> recording = Recording(synthesize(cells=2, frames=500, height=8, width=8))
        >>> model = TrainedModel(train("ln", data=recording, steps=5))
        >>> model.predict(recording.frames[:100]).shape
        (100, 2)
    """

    @system_failures()
    def __init__(
        self, run: Path | str | CellRun, device: str = "cpu", *, session: str | int | None = None
    ) -> None:
        self.run, self.device = CellRun.load(run).select(session), choose_device(device)
        self.session = self.run.only_session()
        self.network = self.run.network().only(self.session.number).to(self.device)
        self.history, self.first_lag = window = self.network.window
        self.warm_up, self.cells = window.warm_up, self.session.facts.cells
        self.frame_shape = self.session.shape.frame_shape
        self.levels = Levels(*self.network.readout().pixel_range.tolist())
        self.bins_per_frame = self.session.identity.bins_per_frame
        usual_type = "uint8" if self.levels == EIGHT_BITS else "float32"
        self._pixel_type = self.session.facts.pixel_type or usual_type

    @classmethod
    @system_failures()
    def sessions(
        cls, run: Path | str | CellRun, data: Path | None = None, device: str = "cpu"
    ) -> list["TrainedModel"]:
        """A model for each session of a run.

        Arguments:
            run: The folder that `train` made.
            data: A recording, to get only the session that it is of.
            device: "cpu", "cuda" or "auto".
        """
        return [cls(each, device) for each in CellRun.load(run).select(data=data).each_session()]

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
            channel: For a grey model, the one to take of a colour movie, from 0.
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
        if channel is not None and self.session.shape.channels > 1:
            raise UsageError(f"{self.run.path} takes all colours of a movie. Leave --channel out.")
        trials: list[Movie]
        if isinstance(source, str | os.PathLike) and Store.peek(Path(source)):
            if levels or frame_rate or pixel_um:
                raise UsageError("A recording knows its own levels, rate and pixel size.")
            recording = Recording(Path(source))
            trials, levels = self._trials_of(recording, channel), self.levels_of(recording)
            frame_rate, pixel_um = recording.frame_rate, recording.facts.pixel_um
        else:
            is_file = isinstance(source, str | Path)
            array = open_movie(Path(str(source)) if is_file else as_array(source, "The movie"))
            movie = arrange_for_model(array, self.frame_shape, channel)
            trials, frame_rate = [*movie.trials()], frame_rate or declared_frame_rate(array)
            levels = levels or (Levels(*array.levels) if array.levels else None)
            levels = levels or levels_for_model(extent_of(movie), self.levels, self._pixel_type)
        self._check_sampling(frame_rate, pixel_um)
        for trial in trials:
            yield from self.respond(_ByBin(trial, self.bins_per_frame), levels)

    def _trials_of(self, recording: Recording, channel: int | None) -> list[Movie]:
        shape = recording.frames.shape[1:]
        if channel is not None and not (len(shape) == 3 and 0 <= channel < shape[2]):
            raise UsageError(
                f"{recording.path} has no colour channel {channel}. They count from 0."
            )
        if (shape if channel is None else shape[:2]) != self.frame_shape:
            advice = " Take one --channel." * (shape[:2] == self.frame_shape)
            raise RetinaError(
                f"{recording.path} has frames of shape {shape}, and {self.run.path} needs "
                f"(T, {listing(self.frame_shape)}).{advice}"
            )
        trials = recording.trials()
        return [trial if channel is None else _OneColour(trial, channel) for trial in trials]

    def _check_sampling(
        self, frame_rate: float | None, pixel_um: float | None, bins_per_frame: int | None = None
    ) -> None:
        """A session's weights are laid out in the bins and pixels that it was trained on."""
        both, trained = f"{self.run.path} and this movie", self.session.identity
        check_alike(both, "frame rate", trained.frame_rate, frame_rate)
        check_alike(both, "bins per frame", trained.bins_per_frame, bins_per_frame)
        check_alike(both, "microns a pixel", trained.pixel_um, pixel_um)

    def respond(self, movie: Movie, levels: Levels) -> Iterator[np.ndarray]:
        """Blocks of responses to a movie that has a frame for each bin, and these levels."""
        reuse_freed_memory()
        yield np.full((min(self.warm_up, movie.shape[0]), len(self.cells)), np.nan, np.float32)
        converted = _Converted(movie, *levels.onto(self.levels))
        for block in outputs(self.network, converted, self.warm_up):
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
        if recording.identity == self.session.identity:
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
            if recording := self.run.find_recording(self.session):
                return recording
            raise RetinaError(
                f"{self.run.path} was trained on {self.session.facts.paths[1]}, which is gone or "
                "has changed. Train it again, or pass --data STORE."
            )
        recording = Recording(path)
        check_usable(recording)
        for what, ours, theirs in (
            ("cells", self.cells, recording.cells),
            ("frame size", self.frame_shape, recording.frames.shape[1:]),
            ("units", [self.session.identity.units], [recording.units]),
        ):
            if ours != theirs:
                raise RetinaError(
                    f"{self.run.path} and {path} do not match in their {what}: "
                    f"({listing(map(str, ours), 4)}) and ({listing(map(str, theirs), 4)})."
                )
        self._check_sampling(
            recording.frame_rate, recording.facts.pixel_um, recording.bins_per_frame
        )
        return recording


@dataclass
class _OneColour:
    movie: Movie
    channel: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.movie.shape[:3]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.movie[rows][..., self.channel]


@dataclass
class _ByBin:
    """Each frame once for each of its bins."""

    movie: Movie
    bins: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.movie.shape[0] * self.bins, *self.movie.shape[1:])

    def __getitem__(self, rows: slice) -> np.ndarray:
        return by_bin(self.movie.__getitem__, rows, self.bins)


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
