from pathlib import Path

import numpy as np
import pytest

from retina_cli import RetinaError
from retina_cli.ganglion.importing.clock import Clock
from retina_cli.ganglion.importing.formats import phy

FOLDER = Path("phy")
UNITS = np.array([0, 1, 2, 10, 0, 11, 2])
SAMPLES = 5000 * np.arange(1, 8)
KILOSORT = "cluster_id\tKSLabel\n0\tgood\n1\tmua\n2\tgood\n3\tgood\n"


@pytest.fixture(autouse=True)
def folder(empty_working_folder):
    FOLDER.mkdir()
    np.save("phy/spike_times.npy", SAMPLES)
    np.save("phy/spike_clusters.npy", UNITS)
    Path("phy/params.py").write_text("sample_rate = 20000.\n")


def read(all_units=False):
    return phy.read_spikes(FOLDER, Clock("--spike-unit", None, None), all_units)


def assert_holds(spikes, units):
    assert list(spikes.times) == [str(unit) for unit in units]
    for unit in units:
        assert spikes.times[str(unit)].tolist() == (SAMPLES[unit == UNITS] / 20000).tolist()


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1)])
@pytest.mark.parametrize("kind", ["u8", "f8"])
def test_templates_stand_in_for_clusters(shape, kind):
    Path("phy/spike_clusters.npy").unlink()
    np.save("phy/spike_times.npy", SAMPLES.reshape(shape).astype(kind))
    np.save("phy/spike_templates.npy", UNITS.reshape(shape).astype(kind))
    assert_holds(read(all_units=True), [0, 1, 2, 10, 11])


@pytest.mark.parametrize(
    ("files", "good"),
    [
        ({"cluster_KSLabel.tsv": KILOSORT}, [0, 2]),
        ({"cluster_group.tsv": KILOSORT}, [0, 2]),
        ({"cluster_group.tsv": "cluster_id\tgroup\n", "cluster_KSLabel.tsv": KILOSORT}, [0, 2]),
        ({"cluster_groups.csv": "cluster_id\tgroup\n0\tunsorted\n1\tGood\n2\tnoise\n"}, [1]),
        (
            {"cluster_info.tsv": "id\tKSLabel\tgroup\n0\tgood\t\n1\tmua\tgood\n2\tgood\tmua\n"},
            [0, 1],
        ),
    ],
)
def test_each_kind_of_label_file(files, good):
    for name, text in files.items():
        (FOLDER / name).write_text(text)
    assert_holds(read(), good)


def test_untouched_units_keep_kilosorts_label():
    Path("phy/cluster_KSLabel.tsv").write_text(KILOSORT)
    Path("phy/cluster_group.tsv").write_text("cluster_id\tgroup\n2\tnoise\n10\tgood\n")
    assert_holds(read(), [0, 10])
    assert read().notes == [
        "Kept 2 of 5 units: 1 labelled good by Kilosort, 1 labelled good in Phy.",
        "Left out 1 labelled mua by Kilosort, 1 labelled noise in Phy, 1 with no label. "
        "--all-units keeps them.",
    ]


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("# sample_rate = 1\nraise SystemExit\nsample_rate=3e4  # Hz\r\n", 30000),
        ("sample_rate = 1\nsample_rate = np.float64(25_000.5)\nlfp_sample_rate = 2\n", 25000.5),
        ("sample_rate = 30 * 1000\n", None),
    ],
)
def test_the_rate_is_read_and_never_run(text, rate):
    Path("phy/params.py").write_text(text)
    assert phy.phy_sample_rate(FOLDER) == rate


def test_bad_folders_name_the_cause():
    with pytest.raises(RetinaError, match=r"5 with no label.*--all-units"):
        read()
    np.save("phy/spike_times.npy", SAMPLES / 20000)
    with pytest.raises(RetinaError, match="fractions"):
        read(all_units=True)
    np.save("phy/spike_times.npy", SAMPLES[1:])
    with pytest.raises(RetinaError, match=r"6 spikes.*has 7"):
        read(all_units=True)
