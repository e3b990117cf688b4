import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import manifest, refusal, retina

from retina_cli import Recording, RetinaError, import_recording
from retina_cli.ganglion.data import splits, writing
from retina_cli.ganglion.data.windows import Window, Windows

RANDOM = np.random.default_rng(0)
MOVIE = RANDOM.integers(256, size=(6, 50, 4, 5), dtype=np.uint8)
COUNTS = RANDOM.poisson(1, (6, 50, 3))
CLIP, REPEATS = MOVIE[0, :20] // 2, RANDOM.poisson(1, (7, 20, 3))
IMPORT = "import -o store --frame-rate 30 --stimulus movie.npy --response counts.npy"


def save(movie=MOVIE, counts=COUNTS):
    for name, array in {"movie": movie, "counts": counts, "clip": CLIP, "repeats": REPEATS}.items():
        np.save(name, array)


def test_trials_and_repeats_round_trip(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 700)
    save()
    retina(IMPORT + " --test-stimulus clip.npy --test-response repeats.npy")
    recording, frames = Recording("store"), np.concatenate([*MOVIE, CLIP])
    np.testing.assert_array_equal(zarr.open("store", mode="r")["frames"][:], frames)
    np.testing.assert_array_equal(recording.frames[13:290], frames[13:290])
    np.testing.assert_allclose(
        recording.responses[:], np.concatenate([*COUNTS, REPEATS.mean(axis=0)]), rtol=1e-6
    )
    np.testing.assert_array_equal(recording.repeats, REPEATS)
    assert (recording.splits["val"], recording.splits["test"], recording.units) == (
        [[150, 200]],
        [[300, 320]],
        "counts",
    )


@pytest.mark.parametrize(
    ("movie", "counts"),
    [
        (MOVIE[0], COUNTS[0].T),
        (MOVIE[0].astype(">f8"), np.r_[COUNTS[0], COUNTS[1, :1]]),
        (MOVIE[0].transpose(1, 2, 0), np.asfortranarray(COUNTS[0])),
        (MOVIE[:1], COUNTS[:1].transpose(2, 0, 1)),
    ],
)
def test_any_axis_order_gives_the_same_recording(movie, counts):
    save(movie, counts)
    retina(IMPORT)
    recording = Recording("store")
    np.testing.assert_array_equal(recording.frames[:], MOVIE[0])
    np.testing.assert_array_equal(recording.responses[:], COUNTS[0])
    assert recording.splits == {"train": [[0, 36]], "val": [[36, 45]], "test": [[45, 50]]}


@pytest.mark.parametrize(
    ("movie", "counts", "cause"),
    [
        (MOVIE[0], COUNTS[0, :48], "same length"),
        (MOVIE, COUNTS[:5], "same trials"),
        (MOVIE[0], -COUNTS[0], "negative"),
        (MOVIE[0], COUNTS[0] * np.nan, "NaN"),
        (MOVIE[0] * np.nan, COUNTS[0], "NaN"),
        (np.r_[MOVIE[0, :49], MOVIE[0, 49:] * np.nan], COUNTS[0], "NaN"),
        (MOVIE[0], np.ones((50, 50)), "--cell-axis"),
        (MOVIE[0, 0], COUNTS[0], "same length in time"),
        (np.zeros((50, 2, 1025), "u1"), COUNTS[0], "past the limit"),
    ],
)
def test_bad_arrays_leave_nothing_that_looks_finished(movie, counts, cause):
    save(movie, counts)
    assert cause in refusal(IMPORT)
    assert not Path("store").exists()
    save()
    assert retina(IMPORT) == "store\n"


@pytest.mark.parametrize(
    "index",
    [
        np.s_[0:10:2],
        np.s_[::-7],
        np.s_[9:3],
        -1,
        np.s_[5, 1],
        np.s_[2:9:3, :, 1],
        [4, 0, 4],
        np.s_[..., 0],
    ],
)
def test_frames_are_indexed_as_an_array(index, monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 140)
    frames = Recording(import_recording("store", MOVIE[0], COUNTS[0], 30)).frames
    np.testing.assert_array_equal(frames[index], MOVIE[0][index], strict=True)


def test_the_cell_axis_settles_a_square_response():
    save(MOVIE[0], counts := RANDOM.random((50, 50)))
    retina(IMPORT + " --cell-axis first")
    np.testing.assert_allclose(Recording("store").responses[:], counts.T, rtol=1e-6)
    assert Recording("store").units == "rates"


def test_a_cut_off_import_resumes(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 700)
    save()
    chunk_name = writing.chunk_name

    def interrupt(index, dimensions):
        if (index, dimensions) == (3, 2):
            raise KeyboardInterrupt
        return chunk_name(index, dimensions)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writing, "chunk_name", interrupt)
        import_recording("store", "movie.npy", "counts.npy", 30)
    with pytest.raises(RetinaError, match="unfinished"):
        Recording("store")
    written = Path("store.partial/frames/c/0/0/0").stat().st_mtime_ns
    Path("store.partial/frames/c/1/0/0").write_bytes(bytes(700))  # As after a power cut.
    Path("store.partial/frames/zarr.json").write_bytes(b"")
    retina(IMPORT)
    assert Path("store/frames/c/0/0/0").stat().st_mtime_ns == written
    assert (
        manifest("store").files
        == manifest(import_recording("whole", "movie.npy", "counts.npy", 30)).files
    )
    save(counts=COUNTS + 1)
    assert "other settings" in refusal(IMPORT)


def test_a_change_is_noticed_in_trials_that_are_larger_than_a_block(monkeypatch):
    monkeypatch.setattr("retina_cli.core.reading.arrays.VALUES_AT_ONCE", 100)
    import_recording("store", MOVIE, COUNTS, 30)
    with pytest.raises(RetinaError, match="other settings"):
        import_recording("store", 255 - MOVIE, COUNTS, 30)


def test_splitting_again_leaves_the_test_split_alone():
    save()
    retina(IMPORT)
    default = Recording("store").splits
    retina("split store --val 0.5 --by time")
    assert Recording("store").splits == {
        "train": [[0, 50], [50, 100], [100, 125]],
        "val": [[125, 150], [200, 250], [250, 300]],
        "test": default["test"],
    }
    retina("split store")
    assert Recording("store").splits == default
    assert "between 0 and 1" in refusal("split store --val 20", code=2)


@settings(max_examples=100)
@given(
    st.lists(st.integers(30, 200), min_size=2, max_size=8),
    st.floats(0.05, 0.5),
    st.sampled_from(["time", "trials"]),
    st.integers(1, 20),
    st.integers(1, 64),
)
def test_no_window_crosses_a_border(lengths, share, by, history, run):
    trial = np.repeat(np.arange(len(lengths)), lengths)
    training, validation = splits.hold_out(
        splits.trials_between(np.cumsum([0, *lengths]).tolist()), share, by
    )
    frames = [frame for start, stop in training + validation for frame in range(start, stop)]
    assert sorted(frames) == list(range(len(trial)))
    held_out = {frame for start, stop in validation for frame in range(start, stop)}
    if max(stop - start for start, stop in training) > history:
        windows = Windows(None, training, Window(history, 1), run, 128)
        for start in windows.clip_starts(0, 0).flat:
            last = start + history + windows.run - 1
            assert (
                start >= 0
                and trial[start] == trial[last]
                and held_out.isdisjoint(range(start, last + 1))
            )


@pytest.mark.parametrize("first_lag", [0, 1])
def test_a_window_ends_at_its_first_lag(first_lag):
    save(np.arange(200, dtype="u1").reshape(200, 1, 1), np.arange(200))
    recording = Recording(import_recording("store", "movie.npy", "counts.npy", 30))
    windows = Windows(recording, recording.splits["train"], Window(5, first_lag), 4, 8)
    clips, responses = next(windows.batches(0, 0))
    np.testing.assert_array_equal(clips[:, 4:, 0] + first_lag, responses)


def stanford_file(cells, test_frames, repeats_by_cell):
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file["train/stimulus"], file["test/stimulus"] = (
            MOVIE.reshape(300, 4, 5),
            MOVIE[0, :test_frames],
        )
        repeats = np.arange(5.0 * cells * 41).reshape(5, cells, 41)
        for key, factor in {"firing_rate_10ms": 1, "binned": 2}.items():
            file[f"train/response/{key}"] = factor * np.arange(cells * 300.0).reshape(cells, 300)
            file[f"test/response/{key}"] = factor * repeats.mean(axis=0)
        if repeats_by_cell:
            file["spikes/cell01"] = [0.1]
            for cell in range(cells):
                file[f"test/repeats/cell{cell + 1:02}"] = repeats[:, cell]
        else:
            file["test/repeats/firing_rate_10ms"] = repeats
    return content.getvalue(), repeats.transpose(0, 2, 1)[:, :test_frames]


def test_the_stanford_archive_with_each_quirk(server):
    sessions = {
        "rgc9": ("15-10-07", 9, 40, True),
        "rgc14": ("15-11-21a", 14, 41, True),
        "rgc27": ("15-11-21b", 27, 40, False),
    }
    with zipfile.ZipFile("a.zip", "w") as archive:
        for session, *quirks in sessions.values():
            for stimulus in ("naturalscene", "whitenoise"):
                archive.writestr(
                    f"neural_code_data/ganglion_cell_data/{session}/{stimulus}.h5",
                    stanford_file(*quirks)[0],
                )
        archive.extractall("unpacked")
    server.files["neural_code_data.zip"], server.cut_after = Path("a.zip").read_bytes(), 100_000
    assert "resume" in refusal("download rgc9 -o rgc9")
    assert not Path("rgc9").exists()
    for name, (_, *quirks) in sessions.items():
        recording = Recording(retina(f"download {name} -o {name}").strip())
        np.testing.assert_array_equal(recording.repeats, stanford_file(*quirks)[1])
        assert recording.responses[1:2][0, 1] == 301 and recording.splits["val"] == [[240, 300]]
    assert len(server.offsets) == 2 and server.offsets[1] > 0
    for number, source in enumerate(
        ["a.zip", "unpacked", next(Path().glob("unpacked/*/*/15-10-07/nat*"))]
    ):
        retina(f"download rgc9 -o copy{number} --from", source)
        assert manifest(f"copy{number}").files == manifest("rgc9").files
    retina("download rgc9 --stimulus whitenoise --key binned")
    assert Recording("data/recording.zarr").responses[1:2][0, 1] == 602
