"""A score knows what it came from: no stale runs, no leaks, and no contest of unlike things."""

from pathlib import Path

import numpy as np
import pytest
from support import manifest, records, refusal, retina

from retina_cli import Recording, TrainedModel, evaluate, import_recording, train

RANDOM = np.random.default_rng(0)
MOVIE = RANDOM.integers(256, size=(12, 200, 8, 8), dtype=np.uint8)
RATES = np.exp(3 * np.roll(MOVIE[..., [2, 4, 6], [2, 4, 6]] / 255 - 0.5, 2, axis=1) - 1)
COUNTS = RANDOM.poisson(RATES)


def fitted(*sources, path="data/recording.zarr", **options):
    store = import_recording(path, *sources[:2], 30, *sources[2:])
    return train("ln", data=store, steps=3, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frame_rate": 60}, "frame_rate was 30"),
        ({"frame_rate": 30, "units": "rates"}, "units was"),
    ],
)
def test_a_corrected_recording_outdates_its_run(change, cause):
    fitted(MOVIE, COUNTS)
    import_recording("data/recording.zarr", MOVIE, COUNTS, force=True, **change)
    assert "has changed" in refusal("eval")
    assert cause in refusal("train --model ln --steps 3")
    retina("train --model ln --steps 3 --force")
    assert change.items() <= manifest("runs/ln").settings["data"][0].items()


@pytest.mark.parametrize(
    ("movie", "counts"),
    [
        (MOVIE, COUNTS),
        (MOVIE / 255, COUNTS),
        (MOVIE, RANDOM.poisson(RATES)),  # As if its spikes were sorted anew.
        (MOVIE[..., ::-1], COUNTS),  # As if its frames had been mirrored.
    ],
)
def test_former_training_trials_are_no_test(movie, counts):
    fitted(MOVIE[:10], COUNTS[:10])
    import_recording("again", movie, counts, 30)
    assert Recording("again").splits["test"] == [[1200, 1400]]
    assert "learned from all the test frames" in refusal("eval --data again")


def test_only_the_seen_part_of_a_test_set_is_left_out():
    run = fitted(MOVIE[:10], COUNTS[:10])
    import_recording("again", MOVIE[:10], COUNTS[:10], 30, MOVIE[[11, 0]], COUNTS[[11, 0]])
    (record,) = evaluate(run, data="again")
    assert (record["frames"], record["left_out"]) == (160, 160)
    errors = TrainedModel(run).predict(MOVIE[11]) - COUNTS[11]
    assert record["mae"] == pytest.approx(np.abs(errors[40:]).mean())


@pytest.mark.parametrize(
    ("clip", "responses"),
    [
        (MOVIE[0], COUNTS[0]),
        (MOVIE[1, 37:170], COUNTS[1, 37:170]),
        (MOVIE[0], np.stack([RANDOM.poisson(RATES[0]), COUNTS[0]])),
    ],
)
def test_training_data_given_as_the_test_clip(clip, responses):
    fitted(MOVIE, COUNTS, clip, responses)
    assert "learned from all the test frames" in refusal("eval")


def test_new_repeats_of_a_training_movie_are_scored():
    fitted(MOVIE, COUNTS)
    import_recording("again", MOVIE, COUNTS, 30, MOVIE[0], RANDOM.poisson(RATES[[0] * 5]))
    (record,) = records("eval --data again")
    assert record["left_out"] == 0 and "also shown in training" in record["note"]


def test_a_sparse_cell_is_known_by_its_movie():
    counts = RANDOM.poisson(RATES[..., :1] / 30)
    fitted(MOVIE, counts, MOVIE[0], counts[0])
    assert "learned from all the test frames" in refusal("eval")


def test_a_movie_that_repeats_by_design_is_scored_and_says_so():
    fitted(MOVIE[[0] * 12], RANDOM.poisson(RATES[[0] * 12]))
    (record,) = records("eval")
    assert record["left_out"] == 0 and "also shown in training" in record["note"]


@pytest.mark.parametrize("levels", [2, 256])
def test_full_field_flicker_is_no_leak(levels):
    flicker = RANDOM.integers(levels, size=(20_000, 1, 1), dtype=np.uint8) * np.ones((8, 8), "u1")
    fitted(flicker, RANDOM.poisson(0.02, (20_000, 1)))
    (record,) = records("eval")
    assert (record["frames"], record["left_out"]) == (1960, 0) and "note" not in record


def test_a_score_on_training_data_says_so():
    fitted(MOVIE, COUNTS)
    (record,) = records("eval --split train")
    assert (record["split"], record["note"], record["frames"]) == (
        "train",
        "trained on these frames",
        9 * 160,
    )


def test_recordings_of_one_name_do_not_compete():
    fitted(MOVIE, COUNTS, path="mon/recording.zarr", output="runs/mon")
    fitted(MOVIE, RANDOM.poisson(RATES), path="tue/recording.zarr", output="runs/tue")
    table = retina("eval --table")
    assert "*" not in table and "mon/recording" in table and "tue/recording" in table
    Path("both.jsonl").write_text(retina("eval runs/mon") + retina("eval runs/tue"))
    table = retina("table both.jsonl")
    assert "*" not in table and "scored on" in table


def test_rows_of_seeds_show_their_options():
    import_recording("data/recording.zarr", MOVIE, COUNTS, 30)
    retina("train --model ln --steps 3 --seeds 2 --history 20 -o runs/a")
    retina("train --model ln --steps 3 --seeds 2 --history 40 --loss mse -o runs/b")
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")] for line in retina("eval --table").splitlines()
    )
    shown = [[row[head.index(key)] for key in ("run", "history", "loss", "seeds")] for row in rows]
    assert shown == [[r"runs/a-seed\*", "20", "poisson", "2"], [r"runs/b-seed\*", "40", "mse", "2"]]
    assert "ANOVA p" in head and not {"Levene p", "Shapiro p", "lr"} & set(head)
