from pathlib import Path

import numpy as np
import pytest

from retina_cli import Recording, RetinaError, import_recording
from retina_cli.ganglion.importing.formats.suite2p import is_suite2p, read_traces


def plane(name, levels, iscell, samples=5):
    """ROIs whose corrected traces are their level plus the sample's number."""
    folder = Path("lab/suite2p", name)
    folder.mkdir(parents=True)
    neuropil = np.random.default_rng(0).uniform(5, 9, (len(levels), samples))
    np.save(folder / "F.npy", np.add.outer(levels, np.arange(samples)) + 0.7 * neuropil)
    np.save(folder / "Fneu.npy", neuropil)
    np.save(folder / "iscell.npy", np.c_[iscell, np.full(len(levels), 0.6)])
    (folder / "ops.npy").write_bytes(b"never opened")
    return folder


def assert_holds(traces, levels):
    assert traces.names == list(levels) and traces.values.dtype == np.float32
    expected = np.add.outer(np.arange(5), list(levels.values()))
    np.testing.assert_allclose(traces.values, expected, atol=1e-5)


@pytest.mark.parametrize("path", ["lab", "lab/suite2p", "lab/suite2p/plane0"])
def test_one_plane(path):
    plane("plane0", [-3, 10, 20], [1, 0, 1])
    assert is_suite2p(Path(path)) and not is_suite2p(Path("lab/suite2p/plane0/F.npy"))
    traces = read_traces(Path(path), all_units=False)
    assert_holds(traces, {"0": -3, "2": 20})
    assert_holds(read_traces(Path(path), all_units=True), {"0": -3, "1": 10, "2": 20})


def test_planes_or_combined_but_never_both():
    plane("plane2", [1, 2], [0, 1], samples=6)
    plane("plane10", [3], [1])
    assert_holds(read_traces(Path("lab"), False), {"plane2-1": 2, "plane10-0": 3})
    plane("combined", [1, 2, 3], [1, 1, 0])
    assert_holds(read_traces(Path("lab"), False), {"0": 1, "1": 2})


def test_bad_folders_name_the_cause():
    folder = plane("plane0", [1, 2], [0, 0])
    with pytest.raises(RetinaError, match="no ROI as a cell"):
        read_traces(folder, False)
    np.save(folder / "iscell.npy", np.ones((3, 2)))
    with pytest.raises(RetinaError, match="each of the 2 ROIs"):
        read_traces(folder, False)
    (folder / "Fneu.npy").unlink()
    with pytest.raises(RetinaError, match=r"Fneu\.npy is missing"):
        read_traces(folder, True)


def test_curating_anew_is_a_change_of_the_source():
    folder, movie = plane("plane0", [1, 2], [1, 0], samples=20), np.zeros((20, 2, 2))
    import_recording("r", movie, folder, 10)
    np.save(folder / "iscell.npy", np.ones((2, 2)))
    with pytest.raises(RetinaError, match="other settings"):
        import_recording("r", movie, folder, 10)


def test_more_rois_than_samples_are_not_taken_for_time():
    folder = plane("plane0", np.arange(30), np.ones(30), samples=21)
    recording = Recording(import_recording("r", np.zeros((20, 2, 2)), folder, 10, response_rate=10))
    expected = np.add.outer(np.arange(20) + 0.5, np.arange(30))
    np.testing.assert_allclose(recording.responses[:], expected, atol=1e-4)
