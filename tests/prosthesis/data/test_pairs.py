import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from support import kill_when, manifest, refusal, retina, start

from retina_cli import Patient, Simulator, generate_pairs
from retina_cli.commands.options import parse_count
from retina_cli.core.storage.stores import StoreDraft
from retina_cli.prosthesis.data import pairs as module


def test_every_second_stimulus_is_smooth(pairs):
    stimuli = zarr.open(pairs, mode="r")["stimulus"][:].reshape(-1, 2, 9, 9)
    stimuli -= stimuli.mean(axis=(2, 3), keepdims=True)
    products = (stimuli[..., 1:] * stimuli[..., :-1]).mean(axis=(0, 2, 3))
    independent, smooth = products / stimuli.var(axis=(0, 2, 3))
    assert abs(independent) < 0.03 and smooth > 0.15


def test_plain_zarr_reads_the_papers_distribution():
    group = zarr.open(generate_pairs("pairs", 3000, resolution=9, stimuli="independent"), mode="r")
    stimuli = group["stimulus"][:]
    np.testing.assert_array_equal(group["percept"][:], Simulator("paper", 9)(stimuli))
    assert group["percept"].shards
    quartiles = [0.25, 0.5, 0.75]
    assert np.quantile(stimuli[stimuli != 0], quartiles) == pytest.approx([-1.5, 0, 1.5], abs=0.05)
    assert np.quantile((stimuli != 0).mean(axis=1), quartiles) == pytest.approx(quartiles, abs=0.04)


@pytest.mark.parametrize("keys, shards", [({}, 2), ({"model": "biphasic", "thresholds_ua": 40}, 3)])
def test_the_shards_are_those_that_zarr_would_write(keys, shards, monkeypatch):
    monkeypatch.setattr(module, "CHUNK_BYTES", 1500)
    patient = Patient(rows=2, cols=2, **keys)
    # The last shard ends within a chunk.
    group = zarr.open(generate_pairs("ours", 150, patient, 6), mode="r")
    np.testing.assert_array_equal(group["percept"][:], Simulator(patient, 6)(group["stimulus"][:]))
    for name, ours in group.arrays():
        zarr.from_array(f"theirs/{name}", data=ours, write_data=False)[:] = ours[:]
        found, expected = (
            [
                file.read_bytes()
                for file in sorted(Path(folder, name, "c").rglob("*"))
                if file.is_file()
            ]
            for folder in ("ours", "theirs")
        )
        assert len(found) == shards and found == expected


def test_kill_9_then_a_repeat_gives_the_same_content():
    Path("round.toml").write_text('model = "scoreboard"\nrows = 2\ncols = 2')
    command = "gen-pairs --n 3000 --resolution 128 --patient round.toml -o"
    kill_when(Path("broken.partial/scratch/0.json").exists, start(command, "broken"))
    assert "unfinished" in refusal("train --model linear --data broken")
    first_shard = Path("broken.partial/percept/c/0/0/0").stat().st_mtime_ns
    retina(command, "broken")
    retina(command, "unbroken")
    assert Path("broken/percept/c/0/0/0").stat().st_mtime_ns == first_shard
    assert manifest("broken").files == manifest("unbroken").files


@pytest.mark.parametrize(
    "name",
    [
        "percept/c/0/0/0",
        "percept/c/1/0/0",
        "percept/zarr.json",
        "scratch/0.json",
        "scratch/tables.npz",
    ],
)
def test_what_a_power_cut_tore_is_made_again(name, monkeypatch):
    monkeypatch.setattr(module, "CHUNK_BYTES", 2000)
    whole, finish = generate_pairs("whole", 100, resolution=9), StoreDraft.finish_piece

    def interrupt(draft, piece, names):
        if piece == "1":
            raise KeyboardInterrupt
        return finish(draft, piece, names)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoreDraft, "finish_piece", interrupt)
        generate_pairs("torn", 100, resolution=9)
    torn = Path("torn.partial", name)
    torn.write_bytes(bytes(torn.stat().st_size))
    assert manifest(generate_pairs("torn", 100, resolution=9)).files == manifest(whole).files
    Path("torn/percept/c/0/0/0").write_bytes(b"")
    assert manifest(generate_pairs("torn", 100, resolution=9)).files == manifest(whole).files


def test_a_lost_or_changed_shard_is_refused(pairs):
    shard = Path(shutil.copytree(pairs, "pairs"), "percept/c/0/0/0")
    content = bytearray(shard.read_bytes())
    content[1000] ^= 1
    shard.write_bytes(content)
    assert "checksum" in refusal("train --model linear --data pairs")
    shard.unlink()
    assert "damaged" in refusal("train --model linear --data pairs")


def test_an_epoch_holds_each_training_pair_at_most_once(monkeypatch):
    monkeypatch.setattr(module, "CHUNK_BYTES", 8000)
    pairs = module.Pairs(generate_pairs("pairs", 700, resolution=9))
    training = {row.tobytes() for row in pairs.read(slice(pairs.training_count))[0]}
    batches = [stimuli for stimuli, _ in pairs.batches(50, 0, 0, 0)]
    rows = [row.tobytes() for row in np.concatenate(batches) if row.any()]
    assert len(batches) == pairs.steps_per_epoch(50) == 13
    assert len(set(rows)) == len(rows) and set(rows) <= training
    np.testing.assert_array_equal(
        [stimuli for stimuli, _ in pairs.batches(50, 0, 0, 7)], batches[7:]
    )


def test_sizes_that_cannot_fit_are_refused():
    assert "GB of disk" in refusal("gen-pairs --n 9B --resolution 500 -o big")
    assert "limits" in refusal("gen-pairs --n 11B", code=2)
    assert "limits" in refusal("gen-pairs --resolution 513", code=2)
    assert not list(Path().iterdir())


def test_counts():
    assert [parse_count(text) for text in ("250k", "10M", "1.5m", "1e3", "7")] == [
        250_000,
        10**7,
        1_500_000,
        1000,
        7,
    ]
