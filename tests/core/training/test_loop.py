from pathlib import Path

import pandas as pd
import pytest
import torch
from support import invoke, kill_when, manifest, records, refusal, retina, start

from retina_cli import train
from retina_cli.core.training import loop as training
from retina_cli.core.training.loop import Job, Schedule, fit


def scripted_job(validation_losses):
    model, losses = torch.nn.Linear(1, 1), iter(validation_losses)
    return Job(
        model=model,
        steps_per_epoch=2,
        batches=lambda epoch, skip: iter(torch.ones(2 - skip, 1)),
        loss=lambda batch: model(batch).sum(),
        validate=lambda: {"val_loss": next(losses)},
        prepare=lambda: None,
    )


def test_early_stopping_keeps_the_best_weights():
    job = scripted_job([3, 1, 2, 2, 0])
    before = job.model.bias.item()
    state = fit(job, Schedule(epochs=9, patience=2, decay="none", lr=0.1), Path("checkpoint"))
    assert (state.status, state.best_epoch, len(state.history)) == ("stopped early", 2, 4)
    # Under a constant gradient, Adam moves by the learning rate in each step.
    assert state.best["bias"].item() == pytest.approx(before - 0.4, abs=1e-4)
    assert job.model.bias.item() == pytest.approx(before - 0.8, abs=1e-4)


def test_a_plateau_cuts_the_rate():
    job = scripted_job([1] * 6)
    before = job.model.bias.item()
    fit(job, Schedule(epochs=6, decay="plateau", lr=0.1), Path("checkpoint"))
    assert before - job.model.bias.item() == pytest.approx(10 * 0.1 + 2 * 0.08, abs=1e-4)


@pytest.mark.parametrize("model", ["inn", "e2e", "lstm", "subunit"])
def test_resuming_within_an_epoch_gives_the_same_weights(
    model, pairs, recording, monkeypatch, without_gpu
):
    options = {
        "data": pairs if model in ("inn", "e2e") else recording,
        "steps": 7,
        "batch_size": 32,
        "hidden": 8,
    }
    train(model, "unbroken", **options)
    save = training.save_checkpoint

    def interrupt(path, network, optimizer, state):
        save(path, network, optimizer, state)
        if state.step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(training, "save_checkpoint", interrupt)
        train(model, "broken", **options)
    assert "unfinished" in refusal("eval broken")
    train(model, "broken", **options)
    assert (
        manifest("broken").files["last.safetensors"]
        == manifest("unbroken").files["last.safetensors"]
    )


def test_training_resumes_after_kill_9(pairs):
    command = "train --model cinn --epochs 12 --blocks 2 --hidden 16 --data"
    kill_when(
        Path("runs/cinn.partial/scratch/checkpoint.safetensors").exists, start(command, pairs)
    )
    assert not Path("runs/cinn").exists()
    assert "Resuming at step" in invoke([*command.split(), str(pairs)]).stderr
    assert pd.read_csv("runs/cinn/history.csv")["epoch"].tolist() == list(range(1, 13))
    assert retina(command, pairs) == "runs/cinn\n"


def test_a_diverged_run_says_so_and_still_loads(pairs, trained):
    assert "diverged" in refusal("train --model cinn --lr 1e12 --hidden 8 --data", pairs)
    (record,) = records("eval --limit 20")
    assert record["mse"] < 10 and record["status"] == "diverged"
    table = retina("eval --limit 20 --table runs", trained("down"))
    assert "diverged" in table and "*" not in table


def test_a_torn_checkpoint_starts_training_again():
    def trained_bias():
        torch.manual_seed(0)
        fit(job := scripted_job([3, 2]), Schedule(epochs=2, lr=0.1), Path("checkpoint"))
        return job.model.bias.item()

    whole = trained_bias()
    Path("checkpoint").write_bytes(Path("checkpoint").read_bytes()[:-5100] + bytes(5100))
    assert trained_bias() == whole
