"""A movie and responses in an array, binned to its frames or sampled on their own clock."""

from pathlib import Path

import numpy as np
from pydantic import Field

from retina_cli.core.errors import RetinaError, UsageError, flag, system_failures
from retina_cli.core.reading.arrays import ArraySource, LazyArray, files_among
from retina_cli.core.settings import Positive
from retina_cli.ganglion.data.recordings import Units
from retina_cli.ganglion.data.writing import RecordingSource, Trial, write_recording
from retina_cli.ganglion.importing.axes import (
    Arranged,
    arrange,
    arrange_clip,
    movie_readings,
    response_readings,
)
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import format_of, suite2p
from retina_cli.ganglion.importing.movies import declared_frame_rate, open_movie
from retina_cli.ganglion.importing.options import MovieSettings
from retina_cli.ganglion.importing.responses import (
    Binned,
    check_no_clock_column,
    check_not_summed,
    factor_for_test,
    open_responses,
)
from retina_cli.ganglion.importing.signals import TraceSignal
from retina_cli.ganglion.importing.sources import describe_sources, digest_of_times
from retina_cli.ganglion.importing.summary import announced
from retina_cli.ganglion.importing.timed import Presentation, bin_by_frames

MAX_FRAME_RATE = 1_000_000
# A trace that lasts this many times as long as it takes to reach the last frame may be too slow.
LONG_TRACE = 1.1


class ResponseOptions(MovieSettings):
    frame_rate: float | None = Field(None, gt=0, le=MAX_FRAME_RATE)
    units: Units | None = None
    test_units: Units | None = None
    cell_axis: str | None = None
    clock_offset: float = Field(0.0, ge=-1e12, le=1e12)
    response_rate: Positive | None = None
    all_units: bool = False
    partial: bool = False


class BinnedSettings(ResponseOptions):
    stimulus: str
    response: str
    test_stimulus: str | None = None
    test_response: str | None = None
    times: str | None = None
    """A digest of the samples' and the frames' times, for a trace on its own clock."""


@system_failures()
def import_recording(
    output: Path | str,
    stimulus: ArraySource,
    response: ArraySource,
    frame_rate: float | None = None,
    test_stimulus: ArraySource | None = None,
    test_response: ArraySource | None = None,
    *,
    units: str | None = None,
    test_units: str | None = None,
    cell_axis: str | None = None,
    channel_axis: str | None = None,
    channel: int | None = None,
    bins_per_frame: int = 1,
    pixel_um: float | None = None,
    black: float | None = None,
    white: float | None = None,
    response_times: ArraySource | None = None,
    response_rate: float | None = None,
    response_unit: str | None = None,
    frame_times: ArraySource | None = None,
    test_frame_times: ArraySource | None = None,
    frame_unit: str | None = None,
    sample_rate: float | None = None,
    clock_offset: float = 0.0,
    all_units: bool = False,
    partial: bool = False,
    trust_clocks: bool = False,
    force: bool = False,
) -> Path:
    """Make a recording from a movie and an array of spike counts, rates or traces.

    Each source is an array, a file, or "FILE:KEY" for one array of a file that holds several.

    Arguments:
        output: The store to write.
        stimulus: The movie: (T,), (T, W) or (T, H, W), perhaps with trials first or in colour. Or a
            video, a TIFF stack, a folder of pictures or an NWB series.
        response: (T, cells) or (trials, T, cells), with NaN where not known. Or a Suite2p folder.
        frame_rate: Frames a second. Default: what the file or the frame times give.
        test_stimulus: A clip to score on. Without one, a tenth of the movie is held out.
        test_response: The responses to it, perhaps as (repeats, T, cells).
        units, test_units: "counts", "rates" or "trace". Default: counts if all are whole numbers.
        cell_axis: "first", "middle" or "last", where the lengths do not tell.
        channel_axis: "first", "last" or "none": where the movie has its colours.
        channel: Keep only this colour, counted from 0.
        bins_per_frame: How many responses there are to each frame.
        pixel_um: The side of a pixel on the retina, in microns.
        black, white: The pixel values of those. Default: what the file or the type declares.
        response_times, response_rate: For traces on their own clock: when each sample was taken,
            or how many were in a second, from time 0.
        frame_times, test_frame_times: For those too: when each frame came on. The second is
            (repeats, T). Default: evenly from time 0.
        response_unit, frame_unit: "s", "ms", "us" or "samples", unless the source says. Response
            times have the frames' unit by default.
        sample_rate: In Hz, for times in samples.
        clock_offset: Seconds to add to the responses' times.
        all_units: Keep the regions of a Suite2p folder that it does not take for cells.
        partial: Accept that the responses cover only a part of the movie.
        trust_clocks: Leave out the check that the responses follow the movie in time.
        force: Replace a store that was made from other sources.

    Example:
        >>> from retina_cli import Recording
        >>> movie, counts = np.zeros((100, 4, 5), np.uint8), np.ones((100, 3))
        >>> Recording(import_recording("lab.zarr", movie, counts, frame_rate=30)).cells
        ['0', '1', '2']
    """
    given = dict(locals())
    options = ResponseOptions.parse(
        {name: given[name] for name in ResponseOptions.model_fields}, error=UsageError
    )
    responses, cells, notes = _open_responses(response, options)
    options = options.model_copy(update={"units": units or ("trace" if cells else None)})
    times = None
    if response_times is not None or response_rate:
        _refuse(given, "test_response", "test_units", because="with responses on their own clock")
        clock = Clock("--frame-unit", frame_unit, sample_rate)
        shown = Presentation(
            stimulus,
            frame_times,
            test_stimulus,
            test_frame_times,
            clock,
            options.frame_rate,
            partial,
        )
        usual = frame_unit or ("s" if frame_times is None else None)
        own_clock = Clock("--response-unit", response_unit, sample_rate, usual)
        source, times = _read_timed(shown, responses, response_times, own_clock, options)
    else:
        timed = ("frame_times", "test_frame_times", "frame_unit", "response_unit", "sample_rate")
        _refuse(given, *timed, "partial", because="without --response-times or --response-rate")
        source = read_binned(stimulus, responses, test_stimulus, test_response, options)
    source.cells, source.notes = cells or source.cells, source.notes + notes
    sources = {
        name: given[name] for name in ("stimulus", "response", "test_stimulus", "test_response")
    }
    settings = BinnedSettings(
        **options.model_dump() | {"frame_rate": source.frame_rate, "units": source.units},
        **describe_sources(frame_times, **sources),
        times=times,
    )
    inputs = files_among(*sources.values(), response_times, frame_times, test_frame_times)
    return announced(write_recording(output, settings, lambda: source, force, inputs))


def _refuse(given: dict[str, object], *names: str, because: str) -> None:
    for name in names:
        if given[name] is not None and given[name] is not False:
            raise UsageError(f"{flag(name)} has no effect {because}.")


def _open_responses(
    response: ArraySource, options: ResponseOptions
) -> tuple[LazyArray, list[str], list[str]]:
    """The array and, for a Suite2p folder, its cells' names and notes."""
    if isinstance(response, str | Path) and suite2p.is_suite2p(Path(response)):
        traces = suite2p.read_traces(Path(response), options.all_units)
        array = LazyArray(str(response), traces.values, missing_allowed=True, order="tc")
        return array, traces.names, traces.notes
    if options.all_units:
        raise UsageError("--all-units is for a Phy or Suite2p folder.")
    return open_responses(response, "response"), [], []


def read_binned(
    stimulus: ArraySource,
    response: LazyArray,
    test_stimulus: ArraySource | None,
    test_response: ArraySource | None,
    options: ResponseOptions,
) -> RecordingSource:
    if (test_stimulus is None) != (test_response is None):
        raise UsageError("--test-stimulus and --test-response go together.")
    if options.test_units and test_response is None:
        raise UsageError("--test-units has no effect without --test-response.")
    array, bins = open_movie(stimulus), options.bins_per_frame
    if not (frame_rate := options.frame_rate or declared_frame_rate(array)):
        raise UsageError(f"{array.name} does not say its frame rate. Pass --frame-rate HZ.")
    readings = movie_readings(array, options.channel_axis, options.channel)
    movie, arranged = arrange(readings, response, options.cell_axis, bins)
    rate, cells = frame_rate * bins, arranged.size("c")
    source = options.source(movie, [], cells, frame_rate, "counts")
    training, shift = Binned.read(arranged, rate), round(options.clock_offset * rate)
    check_no_clock_column(arranged)
    training.check_sign(units := options.units or training.usual_units(rate))
    padding = training.padding(units, rate, of_repeats=False)
    source.units, source.training = units, training.trials(movie, padding, bins, 1, shift)
    source.notes.append(f"Read the responses {arranged.describe()}.")
    if empty := movie.size("n") - len(source.training):
        source.notes.append(f"Left out {empty} trials that hold only NaN or padding of zeros.")
    if not source.training:
        raise RetinaError(f"{response.name} covers no whole frame.")
    if test_stimulus is not None and test_response is not None:
        clip = arrange_clip(
            open_movie(test_stimulus, name="test_stimulus"), movie, options.channel_axis
        )
        answers = open_responses(test_response, "test_response")
        test = Binned.read(arrange([clip], answers, options.cell_axis, bins, arranged)[1], rate)
        factor = factor_for_test(training, test, units, options.test_units, rate)
        if units != "trace" and not options.test_units and test.array.size("n") == clip.size("n"):
            check_not_summed(training, test, factor)
        _add_test(source, clip, test, factor, shift)
    return source


def _add_test(
    source: RecordingSource, clip: Arranged, test: Binned, factor: float, shift: int
) -> None:
    bins, repeated = source.bins_per_frame, test.array.size("n") > clip.size("n")
    test.check_sign(source.units)
    own_units: Units = (
        source.units if factor == 1 else "rates" if source.units == "counts" else "counts"
    )
    padding = test.padding(own_units, source.frame_rate * bins, of_repeats=repeated)
    if factor != 1:
        source.notes.append(f"Converted the test responses from {own_units} to {source.units}.")
    if not repeated:
        source.test = test.trials(clip, padding, bins, factor, shift)
        return
    length = min(clip.size("t"), test.array.size("t") // bins)
    real = [n for n, until in enumerate(test.known_until) if until and not padding[n].all()]
    repeats = [test.values(padding, factor, shift, n, slice(0, length * bins)) for n in real]
    source.test = [Trial(length, clip.trials()[0].__getitem__, repeats[0].__getitem__)]
    source.add_repeats(repeats)
    if empty := len(padding) - len(real):
        source.notes.append(
            f"Left out {empty} test repeats that hold only NaN or padding of zeros."
        )
    if padded := int(padding[real].any(axis=0).sum()):
        source.notes.append(f"Took the last, empty repeats of {padded} cells for padding.")


def _read_timed(
    shown: Presentation,
    response: LazyArray,
    response_times: ArraySource | None,
    clock: Clock,
    options: ResponseOptions,
) -> tuple[RecordingSource, str]:
    """The recording, and a digest of all its times."""
    if (units := options.units or "trace") == "counts":
        raise UsageError(
            "Samples on their own clock are a trace or rates. For spikes, use --spikes."
        )
    readings = [
        each for each in response_readings(response, options.cell_axis) if "n" not in each.order
    ]
    if response_times is not None and options.response_rate:
        raise UsageError("Give either --response-times or --response-rate.")
    if response_times is None:
        longest = max((each.size("t") for each in readings), default=0)
        times = np.arange(longest) / (options.response_rate or 1)
    else:
        times = np.ravel(format_of(response_times).read_times(response_times, clock))
    if len(times) not in response.shape and len(times) - 1 in response.shape:
        times = times[:-1]  # The last scan was begun and not finished.
    fitting = [each for each in readings if each.size("t") == len(times)]
    if len({each.meaning for each in fitting}) != 1:
        raise RetinaError(
            f"{response.name} has shape {response.shape}, and there are {len(times):,} response "
            "times. It must be (samples, cells) or, with --cell-axis first, (cells, samples)."
        )
    Binned.read(samples := fitting[0], 1).check_sign(units)
    signal = TraceSignal(samples, times + options.clock_offset)
    cells = [str(cell) for cell in range(samples.size("c"))]
    source, onsets = bin_by_frames(shown, signal, cells, units, options, allow_outside=False)
    source.notes.insert(1, f"Read the responses {samples.describe()}.")
    if options.response_rate and not options.partial:
        source.refusal_if_no_lag = _doubt_about_rate(signal, onsets, options.response_rate)
    return source, digest_of_times([], [times, *onsets])


def _doubt_about_rate(signal: TraceSignal, onsets: list[np.ndarray], rate: float) -> str | None:
    """Too low a rate stretches a trace, which then still covers the movie, and runs on after it."""
    start, last_frame = signal.times[0], max(times[-1] for times in onsets)
    if (stretch := (signal.end - start) / (last_frame - start)) < LONG_TRACE:
        return None
    return (
        f"At --response-rate {rate:g} the trace runs to {signal.end:.4g} s, the frames only to "
        f"{last_frame:.4g} s, and no cell is seen to follow them. At {rate * stretch:.4g} Hz both "
        "would end together. Check the rate and --cell-axis or, if both are right, pass --partial."
    )
