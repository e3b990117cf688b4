"""What a user says about a stimulus and its bins, for every kind of import."""

from pydantic import Field

from retina_cli.core.settings import Positive, Settings
from retina_cli.ganglion.data.levels import Levels, given_levels
from retina_cli.ganglion.data.recordings import Units
from retina_cli.ganglion.data.writing import RecordingSource, Trial, check_size
from retina_cli.ganglion.importing.axes import Arranged

MAX_BINS_PER_FRAME = 1000


class MovieSettings(Settings):
    channel_axis: str | None = None
    channel: int | None = Field(None, ge=0)
    bins_per_frame: int = Field(1, ge=1, le=MAX_BINS_PER_FRAME)
    pixel_um: Positive | None = None
    black: float | None = None
    white: float | None = None
    trust_clocks: bool = False

    def source(
        self, movie: Arranged, trials: list[Trial], cells: int, frame_rate: float, units: Units
    ) -> RecordingSource:
        """The start of a recording, with all that is known of its movie."""
        check_size(movie.frame_shape, cells)
        declared = Levels(*movie.array.levels) if movie.array.levels else None
        return RecordingSource(
            trials,
            frame_rate,
            units,
            bins_per_frame=self.bins_per_frame,
            levels=given_levels(self.black, self.white) or declared,
            pixel_um=self.pixel_um,
            check_alignment=not self.trust_clocks,
            notes=[f"Read the movie {movie.describe()}."],
        )
