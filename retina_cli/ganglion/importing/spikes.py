"""Spike times and frame times, binned into a recording store."""

from pathlib import Path

from pydantic import Field

from retina_cli.core.errors import UsageError, system_failures
from retina_cli.core.reading.arrays import ArraySource, files_among
from retina_cli.core.settings import Positive
from retina_cli.ganglion.data.writing import write_recording
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import read_spikes
from retina_cli.ganglion.importing.formats.phy import phy_sample_rate
from retina_cli.ganglion.importing.options import MovieSettings
from retina_cli.ganglion.importing.signals import SpikeSignal
from retina_cli.ganglion.importing.sources import describe_sources, digest_of_times
from retina_cli.ganglion.importing.summary import announced
from retina_cli.ganglion.importing.timed import Presentation, bin_by_frames


class SpikeOptions(MovieSettings):
    """Those past `MovieSettings` act only through the times, and so are not stored."""

    sample_rate: Positive | None = None
    frame_rate: Positive | None = None
    clock_offset: float = Field(0.0, ge=-1e12, le=1e12)


class SpikeSettings(MovieSettings):
    stimulus: str
    test_stimulus: str | None = None
    times: str
    """A digest of the cells' names, their spike times and the frame times, all in seconds."""


@system_failures()
def import_spikes(
    output: Path | str,
    stimulus: ArraySource,
    spikes: ArraySource,
    frame_times: ArraySource | None = None,
    test_stimulus: ArraySource | None = None,
    test_frame_times: ArraySource | None = None,
    *,
    spike_unit: str | None = None,
    frame_unit: str | None = None,
    sample_rate: float | None = None,
    clock_offset: float = 0.0,
    frame_rate: float | None = None,
    channel_axis: str | None = None,
    channel: int | None = None,
    bins_per_frame: int = 1,
    pixel_um: float | None = None,
    black: float | None = None,
    white: float | None = None,
    all_units: bool = False,
    allow_outside: bool = False,
    partial: bool = False,
    trust_clocks: bool = False,
    force: bool = False,
) -> Path:
    """Make a recording by counting each cell's spikes in each frame of a movie.

    Each source is an array, a file, or "FILE:KEY" for one array of a file that holds several.

    Arguments:
        output: The store to write.
        stimulus: The movie, in any form that `import_recording` takes.
        spikes: Rows of cell and time, or a vector of times for each cell. Or a CSV, MAT or NWB
            file, a Phy folder, or a folder with a text file for each cell.
        frame_times: When each frame came on. Default: what the movie's file says, or else evenly
            from time 0 at `frame_rate`.
        test_stimulus: A clip to score on. Without one, a tenth of the movie is held out.
        test_frame_times: When its frames came on, as (repeats, T).
        spike_unit, frame_unit: "s", "ms", "us" or "samples", unless the source says.
        sample_rate: In Hz, for times in samples.
        clock_offset: Seconds to add to the spike times.
        frame_rate: What the frame times should come to, as a check on their unit.
        channel_axis, channel, pixel_um, black, white: As for `import_recording`.
        bins_per_frame: Into how many bins to divide each frame.
        all_units: Also keep the units that are labelled as noise or as several cells.
        allow_outside: Accept that most spikes fall outside the movie.
        partial: Accept that the recording covers only a part of the movie.
        trust_clocks: Leave out the check that the responses follow the movie in time.
        force: Replace a store that was made from other sources.

    Example:
        >>> import numpy as np
        >>> from retina_cli import Recording
        >>> spikes = np.array([[7, 0.01], [7, 0.02], [7, 0.25], [7, 0.95]])
        >>> path = import_spikes(
        ...     "sorted.zarr", np.zeros((10, 4, 4)), spikes, np.arange(10) / 10,
        ...     spike_unit="s", frame_unit="s",
        ... )
        >>> Recording(path).responses[:4, 0]
        array([2., 0., 1., 0.], dtype=float32)
    """
    given = dict(locals())
    options = SpikeOptions.parse(
        {name: given[name] for name in SpikeOptions.model_fields}, error=UsageError
    )
    sample_rate = options.sample_rate or phy_sample_rate(spikes)
    clock = Clock("--frame-unit", frame_unit, sample_rate)
    shown = Presentation(
        stimulus, frame_times, test_stimulus, test_frame_times, clock, options.frame_rate, partial
    )
    trains = read_spikes(spikes, Clock("--spike-unit", spike_unit, sample_rate), all_units)
    if offset := options.clock_offset:
        for times in (trains.times, trains.observed):
            for name in times:
                times[name] = times[name] + offset
    cells = list(trains.times)
    source, onsets = bin_by_frames(
        shown, SpikeSignal(trains), cells, "counts", options, allow_outside
    )
    source.notes += trains.notes
    settings = SpikeSettings(
        **options.model_dump(include=set(MovieSettings.model_fields)),
        **describe_sources(frame_times, stimulus=stimulus, test_stimulus=test_stimulus),
        times=digest_of_times(cells, [*trains.times.values(), *onsets, *trains.observed.values()]),
    )
    inputs = files_among(stimulus, spikes, frame_times, test_stimulus, test_frame_times)
    return announced(write_recording(output, settings, lambda: source, force, inputs))
