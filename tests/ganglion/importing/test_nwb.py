from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.base import ImageReferences, Images
from pynwb.image import GrayscaleImage, ImageSeries, IndexSeries, OpticalSeries, RGBAImage
from pynwb.misc import Units

from retina_cli import RetinaError
from retina_cli.ganglion.importing import formats
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats.nwb import (
    external_files,
    open_movie,
    open_series,
    read_spikes,
    read_times,
)
from retina_cli.ganglion.importing.responses import open_responses
from retina_cli.ganglion.importing.sources import describe_sources

pytestmark = pytest.mark.filterwarnings("ignore")
CLOCK = Clock("--spike-unit", None, None)
MOVIE = np.arange(60, dtype=np.uint8).reshape(5, 4, 3)
ORDER = np.array([4, 0, 0, 2, 1, 3], np.uint32)
ONSETS = 2 + np.arange(6) / 10


@pytest.fixture
def nwb():
    return NWBFile("test", "test", datetime(2020, 1, 1, tzinfo=UTC))


def save(nwb, path="a.nwb"):
    with NWBHDF5IO(path, "w") as file:
        file.write(nwb)


def as_in_older_files(kind, **fields):
    """pynwb still reads forms that it no longer lets one write."""
    item = kind.__new__(kind, in_construct_mode=True)
    item.__init__(**fields)
    item._in_construct_mode = False
    return item


def trains_of(source):
    return {name: list(train) for name, train in read_spikes(source, CLOCK).times.items()}


def add_table(nwb, module, time):
    table = Units(name="units")
    table.add_unit(spike_times=[time], id=1)
    nwb.create_processing_module(module, "sorted").add(table)


def add_template(nwb, name="noise", order=ORDER):
    template = ImageSeries(name=name, data=MOVIE, unit="n.a.", rate=30.0)
    nwb.add_stimulus_template(template)
    shown = {"data": order, "unit": "N/A", "indexed_timeseries": template, "timestamps": ONSETS}
    nwb.add_stimulus(as_in_older_files(IndexSeries, name=f"{name}_shown", **shown))


def test_units_and_when_they_were_observed(nwb):
    nwb.add_unit(id=7, spike_times=[2.0, 1.0], obs_intervals=[[5.0, 6.0], [0.0, 2.0], [2.0, 3.0]])
    nwb.add_unit(id=3, spike_times=[], obs_intervals=[[0.0, 9.0]])
    save(nwb)
    assert trains_of("a.nwb") == trains_of("a.nwb:units/spike_times") == {"7": [1, 2], "3": []}
    found = read_spikes("a.nwb", CLOCK)
    assert found.observed["7"].tolist() == [[0, 3], [5, 6]]
    assert found.notes[0] == "Read 2 units of units in a.nwb."


@pytest.mark.parametrize(
    ("column", "names"),
    [
        ("electrode_group", ["left/1", "right/1"]),
        ("electrodes", ["electrodes20/1", "electrodes21/1"]),
        (None, ["row0/1", "row1/1"]),
    ],
)
def test_ids_that_restart_stay_apart(nwb, column, names):
    device = nwb.create_device("array")
    for row, side in enumerate(["left", "right"]):
        group = nwb.create_electrode_group(side, "", "retina", device)
        nwb.add_electrode(group=group, location="retina", id=20 + row)
        site = {column: [row] if column == "electrodes" else group} if column else {}
        nwb.add_unit(id=1, spike_times=[row + 0.5], **site)
    save(nwb)
    assert trains_of("a.nwb") == {names[0]: [0.5], names[1]: [1.5]}


def test_tables_outside_the_root(nwb):
    add_table(nwb, "left", 0.5)
    add_table(nwb, "right", 1.5)
    save(nwb)
    assert trains_of("a.nwb") == {"left/units/1": [0.5], "right/units/1": [1.5]}
    assert trains_of("a.nwb:right/units") == {"1": [1.5]}
    with pytest.raises(RetinaError, match="more than one units table"):
        trains_of("a.nwb:units")


def test_the_main_table_wins_and_says_so(nwb):
    nwb.add_unit(id=1, spike_times=[0.25])
    add_table(nwb, "raw", 0.5)
    save(nwb)
    assert trains_of("a.nwb") == {"1": [0.25]}
    assert "Left out processing/raw/units" in read_spikes("a.nwb", CLOCK).notes[1]
    assert list(trains_of("a.nwb:units,raw/units").values()) == [[0.25], [0.5]]


def test_times_of_any_series(nwb):
    diode = TimeSeries(name="diode", data=np.ones(6), unit="V", timestamps=ONSETS)
    nwb.add_acquisition(diode)
    nwb.add_stimulus(TimeSeries(name="flash", data=np.ones(6), unit="V", timestamps=diode))
    trace = TimeSeries(name="trace", data=np.ones((6, 2)), unit="F", starting_time=2.0, rate=10.0)
    nwb.create_processing_module("ophys", "traces").add(trace)
    for onset in ONSETS:
        nwb.add_trial(onset, onset + 0.05)
    save(nwb)
    for key in (
        *("", ":diode", ":trace", ":/processing/ophys/trace", ":acquisition/diode/timestamps"),
        *(":trials", ":intervals/trials/start_time"),
    ):
        np.testing.assert_allclose(read_times(f"a.nwb{key}", CLOCK), ONSETS)
    with pytest.raises(RetinaError, match="Did you mean 'diode'"):
        read_times("a.nwb:diod", CLOCK)


def test_a_series_is_read_by_the_schema(nwb):
    colour = np.stack([MOVIE] * 3, axis=-1)
    grey = ImageSeries(name="grey", data=MOVIE, unit="n.a.", starting_time=2.0, rate=10.0)
    nwb.add_stimulus(grey)
    nwb.add_stimulus(ImageSeries(name="twice", data=MOVIE, unit="cd", conversion=2.0, rate=1.0))
    nwb.add_stimulus(ImageSeries(name="linked", data=grey, unit="n.a.", rate=1.0))
    optics = {"distance": 1.0, "field_of_view": [1.0, 1.0], "orientation": "up"}
    nwb.add_stimulus(OpticalSeries(name="colour", data=colour, unit="n.a.", rate=1.0, **optics))
    save(nwb)
    movie = open_movie("a.nwb", "a.nwb:grey")
    assert movie.order == "twh" and open_movie("a.nwb:colour", None).order == "twhk"
    np.testing.assert_array_equal(movie[:], MOVIE, strict=True)
    np.testing.assert_allclose(movie.frame_times, ONSETS[:5])
    np.testing.assert_array_equal(open_movie("a.nwb:twice", None)[:], 2 * MOVIE)
    raw = open_movie("a.nwb:stimulus/presentation/linked/data", "a.nwb:linked")
    assert raw.order is None and np.array_equal(raw[:], MOVIE)
    assert external_files("a.nwb:grey") == []
    with pytest.raises(RetinaError, match="more than one stimulus"):
        open_movie("a.nwb", None)


@pytest.mark.parametrize(
    ("stimulus", "times", "order"),
    [
        ("", None, "twh"),
        (":noise_shown", "other.csv", "twh"),
        (":noise", None, "twh"),
        (":noise", "a.nwb:noise_shown", "twh"),
        (":stimulus/templates/noise/data", "a.nwb:noise_shown", None),
        (":stimulus/templates/noise/data", "a.nwb", None),
    ],
)
def test_an_index_series_is_followed(nwb, stimulus, times, order):
    add_template(nwb)
    save(nwb)
    movie = open_movie(f"a.nwb{stimulus}", times)
    np.testing.assert_array_equal(movie[:], MOVIE[ORDER])
    assert movie.order == order
    assert order is None or np.array_equal(movie.frame_times, ONSETS)


@pytest.mark.parametrize(
    ("stimulus", "times", "cause"),
    [
        ("noise", "a.nwb:bars_shown", "frames of bars, not of noise"),
        ("bars_shown", None, "image 5 at frame 0"),
        ("stimulus/presentation/noise_shown/data", None, "does not hold the frames"),
    ],
)
def test_indices_that_do_not_fit(nwb, stimulus, times, cause):
    add_template(nwb)
    add_template(nwb, "bars", ORDER + 1)
    save(nwb)
    with pytest.raises(RetinaError, match=cause):
        open_movie(f"a.nwb:{stimulus}", times)


@pytest.mark.parametrize("kind", [GrayscaleImage, RGBAImage])
def test_indexed_images_go_by_their_declared_order(nwb, kind):
    frames = MOVIE if kind is GrayscaleImage else np.stack([MOVIE] * 3 + [0 * MOVIE + 255], -1)
    images = [kind(name=name, data=frame) for name, frame in zip("ebdac", frames, strict=True)]
    order = ImageReferences("order_of_images", images)
    template = Images(name="pictures", images=images, order_of_images=order)
    nwb.add_stimulus_template(template)
    nwb.add_stimulus(
        IndexSeries(
            name="shown", data=ORDER, unit="N/A", indexed_images=template, timestamps=ONSETS
        )
    )
    save(nwb)
    shown = frames[ORDER] if kind is GrayscaleImage else frames[ORDER, ..., :3]
    np.testing.assert_array_equal(open_movie("a.nwb", None)[:], shown)


def test_external_files_with_a_rate(nwb):
    Path("lab").mkdir()
    for name, frames in {"one.tif": MOVIE[:2], "two.tif": MOVIE[2:]}.items():
        first, *rest = map(Image.fromarray, frames)
        first.save(f"lab/{name}", save_all=True, append_images=rest)
    files = {"external_file": ["one.tif", "D:\\rig\\two.tif"], "starting_frame": [0, 2]}
    timing = {"starting_time": 2.0, "rate": 10.0}
    nwb.add_stimulus(as_in_older_files(ImageSeries, name="a", format="external", **files, **timing))
    save(nwb, "lab/a.nwb")
    movie = open_movie("lab/a.nwb", None)
    np.testing.assert_array_equal(movie[:], MOVIE)
    np.testing.assert_allclose(
        [movie.frame_times, read_times("lab/a.nwb", CLOCK)], [ONSETS[:5]] * 2
    )
    assert external_files("lab/a.nwb") == [Path("lab", n).resolve() for n in ("one.tif", "two.tif")]
    Path("lab/one.tif").unlink()
    with pytest.raises(RetinaError, match=r"one\.tif, which cannot be found"):
        open_movie("lab/a.nwb", None)


@pytest.mark.parametrize(
    "place", ["stimulus/presentation/movie", "stimulus/presentation/movie/data"]
)
def test_links_to_another_file(nwb, place):
    nwb.add_stimulus(ImageSeries(name="movie", data=MOVIE, unit="n.a.", rate=10.0))
    save(nwb)
    Path("b.nwb").write_bytes(Path("a.nwb").read_bytes())
    with h5py.File("a.nwb", "r+") as file:
        del file[place]
        file[place] = h5py.ExternalLink("b.nwb", place)
    np.testing.assert_array_equal(open_movie("a.nwb:movie", None)[:], MOVIE)
    Path("b.nwb").unlink()
    with pytest.raises(RetinaError, match=r"is a link to .* in b\.nwb"):
        open_movie("a.nwb:movie", None)


def test_other_files_are_called_by_their_kind(nwb):
    save(nwb)
    Path("table.nwb").write_text("cell,time\n1,2\n")
    h5py.File("plain.nwb", "w").close()
    for name, cause in {"a": "no units table", "table": "CSV table", "plain": "not NWB"}.items():
        with pytest.raises(RetinaError, match=cause):
            trains_of(f"{name}.nwb")


def test_invalid_times_are_unknown(nwb):
    nwb.add_unit(spike_times=[0.5, 1.5, 3.5], obs_intervals=[[0.0, 4.0]])
    nwb.add_invalid_time_interval(1.2, 2.0)
    save(nwb)
    counts = read_spikes("a.nwb", CLOCK).count(np.arange(6))
    np.testing.assert_array_equal(counts[:, 0], [1, np.nan, 0, 1, np.nan])


@pytest.mark.parametrize("key", ["f", "acquisition/f/data"])
def test_invalid_times_are_unknown_in_a_trace(nwb, key):
    nwb.add_acquisition(TimeSeries("f", np.arange(5), "n.a.", starting_time=1.0, rate=2.0))
    nwb.add_invalid_time_interval(1.2, 2.2)
    save(nwb)
    values = open_responses(f"a.nwb:{key}", "response")[:]
    np.testing.assert_array_equal(values, [0, np.nan, np.nan, 3, 4])


def test_units_of_a_bad_quality_are_left_out(nwb):
    nwb.add_unit_column("quality", "")
    for quality in ("good", "noise", "MUA", "excellent"):
        nwb.add_unit(spike_times=[0.5], quality=quality)
    save(nwb)
    found = formats.read_spikes("a.nwb", CLOCK, all_units=False)
    assert list(found.times) == ["0", "3"] and "1 labelled noise" in found.notes[-1]
    assert len(formats.read_spikes("a.nwb", CLOCK, all_units=True).times) == 4


def test_a_series_that_states_its_size_may_have_rows_first(nwb):
    shared = {"data": MOVIE, "unit": "n.a.", "rate": 1.0}
    nwb.add_stimulus(ImageSeries(name="xy", dimension=[4, 3], **shared))
    nwb.add_stimulus(ImageSeries(name="yx", dimension=[3, 4], **shared))
    optics = {"distance": 1.0, "field_of_view": [0.3, 0.4], "orientation": "up"}
    nwb.add_stimulus(OpticalSeries(name="tall", **shared, **optics))
    save(nwb)
    orders = [open_movie(f"a.nwb:{name}", None).order for name in ("xy", "yx", "tall")]
    assert orders == ["twh", "thw", "thw"]


@pytest.mark.parametrize("conversion", [1.0, 0.5])
def test_a_trace_goes_by_its_name(nwb, conversion):
    values = np.arange(12.0).reshape(6, 2)
    nwb.add_acquisition(TimeSeries("dff", values, "n.a.", conversion=conversion, rate=5.0))
    save(nwb)
    np.testing.assert_array_equal(open_series("a.nwb:dff")[:], conversion * values)


def test_a_change_behind_a_link_is_a_change_of_the_source():
    with h5py.File("a.h5", "w") as file:
        file["movie"] = h5py.ExternalLink("b.h5", "movie")
    described = []
    for movie in (MOVIE, MOVIE[::-1]):
        with h5py.File("b.h5", "w") as file:
            file["movie"] = movie
        described.append(describe_sources(stimulus="a.h5:movie"))
    assert described[0] != described[1]
