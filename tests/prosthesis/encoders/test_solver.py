import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear
from support import EXAMPLES, records, refusal, retina

from retina_cli import Patient, Simulator, TorchSimulator, TrainedEncoder, train
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.patient.expected_error import ExpectedError
from retina_cli.prosthesis.search.searcher import Searcher

DIGITS = Targets.built_in("mnist-5k", "test")[:12].at(12)
ROUND = {"rows": 5, "cols": 5, "model": "scoreboard", "rho_um": 250, "amplitude": (0, 0.6)}
CERTAIN = {"rho_um_interval": (250, 250)} | {
    f"{key}_interval": (0, 0) for key in ("x_um", "y_um", "rotation_deg")
}
ARGUS = EXAMPLES / "patients" / "argus2.toml"


def solve(patient, exact, rounds=None):
    return Searcher(patient, 12, exact).solve(torch.from_numpy(DIGITS), rounds).numpy()


def errors(patient, stimuli, targets=DIGITS):
    return np.square(Simulator(patient, 12)(stimuli) / patient.white - targets).mean(axis=(1, 2))


def matrix_of(patient):
    return Simulator(patient, 12)(np.eye(25)).reshape(25, -1).T.astype(float)


def test_it_solves_bounded_least_squares_where_the_model_is_linear():
    patient = Patient(**ROUND)
    best = [lsq_linear(matrix_of(patient), digit.ravel(), (0, 0.6)).x for digit in DIGITS]
    np.testing.assert_allclose(solve(patient, True, 200), best, atol=2e-3)


def test_under_faults_it_minimises_the_expected_error():
    # The field is so wide that no light leaves it.
    keys = {"amplitude_noise": 0.3, "failure_rate": 0.4, "field_deg": (-7, 7, -7, 7)}
    patient = Patient(**ROUND | {"amplitude": (0, 3)}, **CERTAIN, **keys)
    matrix, variance = matrix_of(patient), 0.6 * (1 + 0.3**2) - 0.6**2
    scatter = np.diag(np.sqrt(variance) * np.linalg.norm(matrix, axis=0))
    system = np.vstack([0.6 * matrix, scatter])
    wanted = np.pad(DIGITS.reshape(12, -1), ((0, 0), (0, 25)))
    best = np.array([lsq_linear(system, each, (0, 3)).x for each in wanted])

    def expected(stimuli):
        return np.square(stimuli @ system.T - wanted).sum()

    assert expected(solve(patient, False)) < 1.01 * expected(best)
    assert expected(solve(patient, True)) > 1.03 * expected(best)


def test_it_comes_close_to_trying_every_stimulus():
    keys = {"rho_um": 300, "lambda_um": 500, "levels": 3, "max_active": 3, "max_total": 2.0}
    patient = Patient(rows=3, cols=3, amplitude=(0, 1), **keys)
    every = np.array(list(itertools.product((0, 0.5, 1), repeat=9)), np.float32)
    every = every[((every > 0).sum(axis=1) <= 3) & (every.sum(axis=1) <= 2)]
    best = [errors(patient, every, digit).min() for digit in DIGITS]
    assert errors(patient, solve(patient, True)).mean() < 1.01 * np.mean(best)


def expected_error(run):
    encoder, random = TrainedEncoder(run), torch.Generator().manual_seed(0)
    error = ExpectedError(TorchSimulator(encoder.patient, 12), exact=False)
    stimuli, targets = torch.from_numpy(encoder.encode(DIGITS)), torch.from_numpy(DIGITS)
    return np.mean([error(stimuli, targets, turn, random)[0].mean() for turn in range(64)])


@pytest.mark.parametrize("file", ["argus2", "argus2-microamps"])
def test_it_beats_downsampling_and_robustness_pays(file):
    patient = EXAMPLES / "patients" / f"{file}.toml"
    np.save("seen.npy", Targets.built_in("mnist-5k", "train").split()[1][:30].images)
    np.save("unseen.npy", Targets.built_in("mnist-5k", "test")[:30].images)
    for model, flags in {"down": "", "solver": "", "exact": "--exact"}.items():
        kind, sizes = "down" if model == "down" else "solver", "--resolution 12 --targets seen.npy"
        retina(f"train --model {kind} {flags} -o runs/{model} {sizes} --patient", patient)
    found = records("eval runs/down runs/solver runs/exact --targets unseen.npy")
    down, robust, exact = (record["mse"] for record in found)
    assert exact < robust < 0.9 * down
    if file == "argus2":  # Its light stays within the field anyway.
        assert expected_error("runs/solver") < expected_error("runs/exact")
    else:
        assert found[1]["stray"] < found[2]["stray"]
    assert records("eval runs/solver --exact --targets unseen.npy")[0]["mse"] == pytest.approx(
        exact
    )


@pytest.fixture(scope="module")
def argus(tmp_path_factory):
    run = tmp_path_factory.mktemp("solver") / "run"
    return TrainedEncoder(train("solver", run, patient=ARGUS, resolution=12, targets=DIGITS))


def test_a_still_scene_holds_still_and_a_cut_is_followed(argus):
    scenes = np.repeat([0.5 + DIGITS[0] / 3, DIGITS[1], 0 * DIGITS[0], DIGITS[2]], 12, axis=0)
    noise = np.random.default_rng(0).normal(0, 0.03, scenes.shape) * (scenes > 0)
    frames = (scenes + noise).clip(0, 1)
    alone, held = argus.encode(frames), argus.encode(frames, video=True)

    def toggles(stimuli):
        return np.diff(stimuli.reshape(4, 12, -1)[:, 1:] != 0, axis=1).sum()

    assert toggles(held) == 0 and toggles(alone) > 10 and not held[24:36].any()
    held_error, alone_error = (errors(argus.patient, each, frames) for each in (held, alone))
    assert (held_error <= 1.15 * alone_error).all()


def test_pulse_trains_settle_on_a_still_picture():
    patient = Patient.load(ARGUS.with_stem("argus2-microamps")).replace(phase_ms=(0.2, 1))
    encoder = TrainedEncoder(train("solver", patient=patient, resolution=12, targets=DIGITS))
    for digit in DIGITS[:3]:
        stimuli = encoder.encode(np.tile(digit, (16, 1, 1)), video=True)
        assert stimuli[..., 0].any() and (stimuli[10:] == stimuli[-1]).all()


def test_a_video_does_not_depend_on_how_it_is_cut_into_blocks(argus, monkeypatch):
    whole = argus.encode(DIGITS, video=True)
    monkeypatch.setattr(argus, "batch_size", 5)
    np.testing.assert_array_equal(argus.encode(DIGITS, video=True), whole)


def test_what_it_cannot_do_is_refused(argus):
    assert "e2e" in refusal("export -o solver.onnx", argus.run.path)
    assert "not trained" in refusal("train --model solver --steps 5", code=2)
    assert not list(Path().iterdir())
