from pathlib import Path

import numpy as np
import pytest

from retina_cli import RetinaError
from retina_cli.core.reading import sheet_rows
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import read_spikes, sheets

SECONDS, UNSTATED = Clock("--spike-unit", "s", None), Clock("--spike-unit", None, None)


@pytest.fixture(autouse=True, params=["in pieces", "at once"])
def either_path(request, monkeypatch):
    if request.param == "at once":
        monkeypatch.setattr(sheet_rows, "LONG_BYTES", 0)


def saved(text, name="a.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return name


def cells(source, clock=SECONDS):
    return [(name, list(train)) for name, train in sheets.read_spikes(source, clock).times.items()]


@pytest.mark.parametrize(
    "text",
    [
        "cell,time\n10,3\n2,1.5\n2,0.25\n",
        "Spike times\n\nUnit ID;Time (sec)\r\n2;0,25\r\n2.0;1,5\r\n;\r\n10;3\r\nTotal;3\r\n",
        "# cell time\n2  0.25\n2  1.5\n10 3\n",
        ",cluster_id,spike_time,amplitude\n0,2,0.25,7\n1,2,1.5,8\n2,10,3,9\nTotal,,4.75,24\n",
        "channel,unit,time\n5,2,0.25\n5,2,1.5\n2 Total,,2\n6,10,3\nGrand Total,,\n",
        "Electrode\tTimestamp\n2\t0.25\n2\t1.5\n10\t3\n",
        "cell,trial,time\n2,1,0.25\n2,2,1.5\n10,2,3\n",
        "2,10\n0.25,3.0\n1.5,\n",
        ",2 (s),10 (s)\n,0.25,3\n,1.5,NaN\n",
    ],
)
def test_layouts_of_one_recording(text):
    assert cells(saved(text)) == [("2", [0.25, 1.5]), ("10", [3])]


@pytest.mark.parametrize("place", ["Channel", "probe_id", "Electrode", "tetrode", "shank"])
def test_units_that_restart_stay_apart(place):
    path = saved(f"{place},Unit,time\n47,1,1\n12,1,2\n12,2,3\n47,1,4\n")
    assert cells(path) == [("12-1", [2]), ("12-2", [3]), ("47-1", [1, 4])]
    assert "3 cells" in sheets.read_spikes(path, SECONDS).notes[0]


def spike_sheet(channels, units, times):
    rows = zip(channels, units, times, strict=True)
    return saved("channel,unit,time\n" + "".join(f"{c},{u},{t}\n" for c, u, t in rows))


def test_a_unit_with_its_own_number_may_span_channels():
    path = spike_sheet([3, 4, 4, 8, 9, 12, 20], [1, 1, 2, 3, 3, 7, 8], range(7))
    assert cells(path)[:3] == [("1", [0, 1]), ("2", [2]), ("3", [3, 4])]


def test_the_refractory_period_tells_one_cell_from_two():
    random = np.random.default_rng(0)
    channels, gaps = random.integers(2, size=2000), random.exponential(0.02, 2000)
    one = spike_sheet(channels, [1] * 2000, (gaps + 0.002).cumsum())
    assert [(name, len(train)) for name, train in cells(one)] == [("1", 2000)]
    two = spike_sheet(channels, [1] * 2000, gaps.cumsum())
    assert [name for name, _ in cells(two)] == ["0-1", "1-1"]
    with pytest.raises(RetinaError, match="once for every channel"):
        cells(spike_sheet([0, 1] * 50, [1] * 100, np.arange(100) // 2))


def test_a_unit_that_drifts_to_another_channel_is_one_cell():
    units, times = np.tile([1, 2, 3, 4], 100), np.arange(400)
    channels = 2 * (units > 2) + (times >= 200)
    found = cells(spike_sheet(channels, units, times))
    assert found == [(str(unit), list(range(unit - 1, 400, 4))) for unit in (1, 2, 3, 4)]
    with pytest.raises(RetinaError, match="more than one channel"):
        cells(spike_sheet(2 * (units > 2) + times // 4 % 2, units, times))


def test_the_first_word_on_a_unit_decides():
    rows = "1,1,5,good,mua\n2,2,1,noise,good\n3,3,2,,mua\n4,4,2,unsorted,fair\n"
    spikes = read_spikes(saved("unit,time,quality,group,KSLabel\n" + rows), SECONDS, False)
    assert list(spikes.times) == ["1", "4"]
    assert "Kept 1 labelled good, 1 labelled fair." in spikes.notes


def test_a_short_list_beside_numbered_cells_is_no_cell():
    Path("d").mkdir()
    for name, count in {"c1": 100, "c2": 100, "c3": 1, "alpha": 50, "good_cells": 2}.items():
        saved("\n".join(str(n**2) for n in range(count)), f"d/{name}.txt")
    assert [name for name, _ in cells("d")] == ["alpha", "c1", "c2", "c3"]


def test_units_labelled_as_noise_are_left_out():
    path = saved("unit,time,KSLabel\n1,1,good\n2,2,noise\n3,3,\n")
    assert list(read_spikes(path, SECONDS, all_units=False).times) == ["1", "3"]
    assert list(read_spikes(path, SECONDS, all_units=True).times) == ["1", "2", "3"]


def test_names_have_only_the_parts_that_they_need():
    path = saved("probe,channel,unit,time\nA,1,0,1\nA,2,1,2\nB,1,0,3\n")
    assert cells(path) == [("A-0", [1]), ("A-1", [2]), ("B-0", [3])]


def test_names_that_look_like_one_number_stay_apart():
    assert cells(saved("cell,time\n1.1,1\n1.10,2\n")) == [("1.1", [1]), ("1.10", [2])]


def test_a_wide_sheet_with_row_numbers_and_units():
    path = saved(",ch_1_ms,ch_2_ms,quiet_ms\n0,500,250,\n1,1000,,\n2,2000,,\n")
    assert cells(path, UNSTATED) == [("ch_1", [0.5, 1, 2]), ("ch_2", [0.25]), ("quiet", [])]


def test_a_folder_holds_a_file_for_each_cell():
    saved("time,Amplitude (uV)\n3,-80\n1,-75\n", "d/c10.csv")
    saved("% exported\n  5.0e-01\n  2.5e+00\n", "d/c2.txt")
    saved("", "d/c3.txt")
    saved("0.5,1.5,4\n", "d/c4.TXT")
    saved("", "d/plot.png")
    assert cells("d") == [("c2", [0.5, 2.5]), ("c3", []), ("c4", [0.5, 1.5, 4]), ("c10", [1, 3])]
    notes = " ".join(sheets.read_spikes("d", SECONDS).notes)
    assert "plot.png" in notes and "no spikes: c3" in notes
    assert cells("d/c2.txt") == [("c2", [0.5, 2.5])]
    saved("Recorded on Monday.\n", "d/README.txt")
    saved("0\n60\n", "d/Stimulus onsets.txt")
    saved("\n".join(map(str, np.arange(60) / 30)), "d/diode.txt")
    assert [name for name, _ in cells("d")] == ["c2", "c3", "c4", "c10"]
    saved("Recorded on Monday.\n", "d/monday.txt")
    with pytest.raises(RetinaError, match=r"monday\.txt"):
        cells("d")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cell;time\n1;600\n1;1.225\n", "line 3.*thousands point"),
        ('title\ncell,time\n"a\nb",1\n\n1,soon\n', "line 6.*'soon' is not a number"),
        ("cell,time\n1,1\n,2\n", "line 3.*is empty"),
        ("channel,unit,time\n1,1,1\n,1,2\n", "line 3: channel.*is empty"),
        ("channel,unit,time\n1,2,1\n2,3,2\n3,3,3\n", "a unit on more than one channel"),
        ("who,time\na,1\nb,2\n", "Call the one"),
        ("who,when\n1,0.5\n1,0.7\n2,0.9\n", "under who do not rise"),
        ("a,b\n0,1\n2,0\n0,0\n", "do not rise"),
        ("1,0.5\n2,0.7\n", "needs a header"),
        ("cell,trial,time\n1,1,0.1\n1,1,0.9\n1,2,0.2\n", "trials overlap"),
        ("cell,time\n", "no spikes"),
    ],
)
def test_doubtful_sheets_are_refused(text, cause):
    with pytest.raises(RetinaError, match=cause):
        cells(saved(text))


@pytest.mark.parametrize("separator", ",;\t ")
def test_frame_times_beside_frame_numbers(separator):
    text = "frame,time_s\n0,0\n1,0.5\n2,1.125\nTotal,1.625\n".replace(",", separator)
    assert sheets.read_times(saved(text), UNSTATED).tolist() == [0, 0.5, 1.125]


def test_one_column_of_frame_times_may_have_any_name():
    assert sheets.read_times(saved("TTL (ms)\n0\n500\n"), UNSTATED).tolist() == [0, 0.5]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("row", [1999, 2000, 2500])
def test_a_long_file(mark, row, monkeypatch):
    monkeypatch.setattr(sheet_rows, "FIELDS_AT_ONCE", 1)
    rows = [f"c{n // 1500};{n / 4}\n".replace(".", mark) for n in range(3000)]

    def with_row(text):
        return saved("cell;time\n" + "".join([*rows[:row], text, *rows[row:]]))

    times = list(np.arange(3000) / 4)
    for harmless in ("\n", "Total;many\n", "\n" * 2000):
        assert cells(with_row(harmless)) == [("c0", times[:1500]), ("c1", times[1500:])]
    for bad in ("c0;1;5\n", "c0;1;5;6;7\n", "c0;\n", f"c0;1{'.,'.replace(mark, '')}5\n"):
        with pytest.raises(RetinaError, match=f"line {row + 2}:"):
            cells(with_row(bad))
