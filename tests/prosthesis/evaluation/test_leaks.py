"""Pictures that an encoder has learned from are known again by their content."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image
from support import records, retina

from retina_cli import evaluate, train
from retina_cli.prosthesis.data.sketches import found_among
from retina_cli.prosthesis.data.targets import Targets

CROPS = [
    Image.fromarray(skimage.data.camera()[top : top + 96, left : left + 128])
    for top in (100, 200, 300)
    for left in (0, 128, 256, 384)
]


def folder(name, numbers, save=lambda picture, path: picture.save(f"{path}.png")):
    Path(name).mkdir()
    for place, number in enumerate(numbers):
        save(CROPS[number], f"{name}/{place}")
    return name


@pytest.fixture
def run(empty_working_folder):
    return train("down", targets=folder("photos", range(8)), resolution=9)


@pytest.mark.parametrize(
    "save",
    [
        lambda picture, path: picture.save(f"{path}.tif"),
        lambda picture, path: picture.save(f"{path}.jpg", quality=90),
        lambda picture, path: picture.save(f"{path}.jpg", quality=20),
        lambda picture, path: picture.resize((28, 28)).save(f"{path}.png"),
        lambda picture, path: picture.resize((256, 192)).save(f"{path}.png"),
    ],
)
def test_a_renamed_subset_says_that_it_was_trained_on(run, save):
    (record,) = evaluate(run, targets=folder("copies", [5, 2, 3], save))
    assert (record["note"], record["split"]) == ("trained on these targets", "train")


def test_seen_pictures_are_left_out_for_every_rival(run, trained):
    mixed = evaluate(run, trained("linear"), targets=folder("mixed", [0, 8, 1, 9, 10]))
    clean = evaluate(run, trained("linear"), targets=folder("clean", [8, 9, 10]))
    assert [(record["targets"], record["left_out"]) for record in mixed] == [(3, 2)] * 2
    assert [record["mse"] for record in mixed] == [record["mse"] for record in clean]


def test_a_run_on_its_training_pictures_does_not_compete(run, trained):
    assert "*" not in retina("eval --targets photos --table", run, trained("linear"))


def test_scores_on_other_numbers_of_targets_do_not_compete(trained):
    lines = retina("eval --limit 20", trained("down")) + retina(
        "eval --limit 30", trained("linear")
    )
    table = retina("table", stdin=lines)
    assert "*" not in table and "targets" in table


def test_digits_that_only_look_alike_are_told_apart(trained):
    training, test = (Targets.built_in("mnist-5k", split) for split in ("train", "test"))
    assert not found_among(test.sketches(), training.sketches()).any()
    np.save("mine.npy", np.r_[training.images[:4], test.images[:6]])
    assert records("eval --targets mine.npy", trained("down"))[0]["left_out"] == 4
