from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from support import refusal, retina

from retina_cli import Recording

RANDOM = np.random.default_rng(0)
ONSETS = 10 + np.arange(200) / 20
COUNTS = RANDOM.poisson(0.7, (200, 2))
FRAME, CELL = np.repeat(np.indices(COUNTS.shape).reshape(2, -1), COUNTS.ravel(), axis=1)
TIMES, NAMES = ONSETS[FRAME] + RANDOM.uniform(0.001, 0.049, len(FRAME)), np.array([2, 10])[CELL]
IMPORT = "import -o store --stimulus movie.npy --frame-times frames.csv --spikes "


def command(words):
    """`IMPORT`, less any option that `words` gives itself."""
    start = IMPORT
    for option in ("--stimulus movie.npy ", "--frame-times frames.csv "):
        start = start.replace(option, "") if f" {option.split()[0]} " in words else start
    return start + words


@pytest.fixture(autouse=True)
def movie(empty_working_folder):
    np.save("movie.npy", RANDOM.integers(256, size=(200, 4, 4), dtype=np.uint8))
    np.savetxt("frames.csv", ONSETS, header="time_s", comments="")


def as_csv():
    rows = "".join(
        f"{name};{1000 * time:.2f}\r\n".replace(".", ",")
        for name, time in zip(NAMES, TIMES, strict=True)
    )
    Path("spikes.csv").write_text("Retina 4\r\nUnit;Time (ms)\r\n" + rows)
    return "spikes.csv"


def as_npy():
    np.save("spikes.npy", np.c_[NAMES, TIMES - 3][::-1])
    return "spikes.npy --spike-unit s --clock-offset 3"


def as_phy():
    Path("phy").mkdir()
    np.save("phy/spike_times.npy", (25_000 * np.r_[TIMES, 11]).astype("u8")[:, None])
    np.save("phy/spike_clusters.npy", np.r_[NAMES, 5])
    Path("phy/params.py").write_text("raise SystemExit\nsample_rate = 25000.\n")
    Path("phy/cluster_KSLabel.tsv").write_text("cluster_id\tKSLabel\n2\tmua\n5\tgood\n10\tgood\n")
    Path("phy/cluster_group.tsv").write_text("cluster_id\tgroup\n2\tgood\n5\tnoise\n10\tgood\n")
    return "phy"


def as_nwb():
    from pynwb import NWBHDF5IO, NWBFile
    from pynwb.image import ImageSeries

    session = NWBFile("test", "test", datetime(2020, 1, 1, tzinfo=UTC))
    for name in (2, 10):
        session.add_unit(id=name, spike_times=TIMES[name == NAMES])
    session.add_stimulus(
        ImageSeries(
            name="movie", data=np.load("movie.npy"), unit="grey", starting_time=10.0, rate=20.0
        )
    )
    with NWBHDF5IO("a.nwb", "w") as file:
        file.write(session)
    return "a.nwb --frame-times a.nwb --stimulus a.nwb:stimulus/presentation/movie/data"


@pytest.mark.parametrize("save", [as_csv, as_npy, as_phy, as_nwb])
def test_every_form_gives_the_same_counts(save):
    retina(command(save()))
    recording = Recording("store")
    np.testing.assert_array_equal(recording.responses[:], COUNTS)
    assert recording.cells == ["2", "10"] and recording.frame_rate == pytest.approx(20)


def test_all_units_keeps_the_rest():
    retina(IMPORT + as_phy() + " --all-units")
    assert Recording("store").cells == ["2", "5", "10"]


def test_a_pause_ends_a_trial_and_a_test_clip_repeats():
    np.save("clip.npy", np.load("movie.npy")[:20])
    np.save("movie.npy", np.load("movie.npy")[:120])
    np.save("shown.npy", np.r_[ONSETS[:60], ONSETS[80:140]])
    np.save("repeats.npy", ONSETS[140:].reshape(3, 20))
    retina(
        command(
            as_csv() + " --frame-times shown.npy --frame-unit s --test-stimulus clip.npy "
            "--test-frame-times repeats.npy"
        )
    )
    recording = Recording("store")
    assert recording.array("borders").tolist() == [0, 60, 120, 140]
    np.testing.assert_array_equal(recording.responses[:120], np.r_[COUNTS[:60], COUNTS[80:140]])
    np.testing.assert_array_equal(recording.repeats, COUNTS[140:].reshape(3, 20, 2))


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (TIMES * 1000, "milliseconds"),
        (TIMES * 30_000, "samples"),
        (TIMES / 1000, "bunched up"),
        (TIMES + 500, "--clock-offset -500"),
    ],
)
def test_spikes_outside_the_stimulus_name_the_likely_cause(times, cause):
    np.save("spikes.npy", np.c_[NAMES, times])
    assert cause in refusal(IMPORT + "spikes.npy --spike-unit s")


def test_units_are_never_guessed():
    np.save("spikes.npy", TIMES)
    assert "--spike-unit" in refusal(IMPORT + "spikes.npy", code=2)
    assert "--sample-rate" in refusal(IMPORT + "spikes.npy --spike-unit samples", code=2)
    assert "is in ms, not s" in refusal(IMPORT + as_csv() + " --spike-unit s", code=2)
    assert "not 60" in refusal(IMPORT + as_csv() + " --frame-rate 60")
