import numpy as np
import pytest

from retina_cli.ganglion.importing import trains
from retina_cli.ganglion.importing.trains import SpikeTrains


@pytest.fixture(params=["numpy", "numba"])
def either_path(request, monkeypatch):
    if request.param == "numba":
        monkeypatch.setattr(trains, "SPIKES_WORTH_COMPILING", 0)


@pytest.mark.parametrize(
    "labels", [np.arange(300), np.array([-1, 2, 10**12], "i8"), np.array(["c2", "c10"])]
)
def test_grouping_gives_each_cell_its_own_times_in_order(labels, monkeypatch):
    monkeypatch.setattr(trains, "SPIKES_AT_ONCE", 400)
    random = np.random.default_rng(0)
    cells, times = random.choice(labels, 5000), random.random(5000)
    found = SpikeTrains.grouped(cells, times).times
    assert set(found) == {str(label) for label in labels}
    for label in labels:
        assert found[str(label)].tolist() == sorted(times[cells == label])


def test_cell_2_comes_before_cell_10():
    assert list(SpikeTrains.grouped(np.array(["10", "2"]), np.zeros(2)).times) == ["2", "10"]


@pytest.mark.parametrize("pause", [0, 5000])
def test_counts_match_a_histogram(either_path, pause):
    random = np.random.default_rng(0)
    widths = random.uniform(0.009, 0.011, 10_000)
    widths[7000] += pause
    edges = 3 + np.cumsum(widths)
    times = {
        "anywhere": np.sort(random.uniform(0, edges[-1] + 3, 50_000)),
        "on edges": edges[:-1],
        "just before edges": np.nextafter(edges, 0),
        "silent": np.empty(0),
    }
    expected = np.stack([np.histogram(train, edges)[0] for train in times.values()], axis=1)
    spikes = SpikeTrains(times)
    assert spikes.count(edges).dtype == np.float32
    np.testing.assert_array_equal(spikes.count(edges), expected)
    in_slices = np.r_[spikes.count(edges[:5001]), spikes.count(edges[5000:])]
    np.testing.assert_array_equal(in_slices, expected)


def test_the_last_edge_owns_no_spike(either_path):
    counts = SpikeTrains({"a": np.array([0.0, 1, 1, 2])}).count(np.array([0, 1, 1, 2]))
    assert counts.ravel().tolist() == [1, 0, 2]


def test_bins_outside_the_observed_intervals_are_unknown(either_path):
    train = np.arange(6) + 0.5
    observed = {"part": np.array([[4.5, 9], [1, 1.5], [1.5, 3]]), "never": np.empty((0, 2))}
    spikes = SpikeTrains({"all": train, "part": train, "never": train}, observed)
    expected = [[1] * 6, [np.nan, 1, 1, np.nan, np.nan, 1], [np.nan] * 6]
    np.testing.assert_array_equal(spikes.count(np.arange(7.0)).T, expected)
