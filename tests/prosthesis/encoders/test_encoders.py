import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from skimage.metrics import structural_similarity
from sklearn.linear_model import Ridge
from support import EXAMPLES, records, refusal, retina

from retina_cli import Patient, Simulator, TrainedEncoder, evaluate, generate_pairs, tasks, train
from retina_cli.prosthesis.data.pairs import Pairs
from retina_cli.prosthesis.data.targets import Targets
from retina_cli.prosthesis.encoders import MODELS, encoder_class

DIGITS = Targets.built_in("mnist-5k", "test")[:40].at(9)


def errors(encoder, stimuli):
    return np.square(Simulator(encoder.patient, 9)(stimuli) - DIGITS).mean(axis=(1, 2))


def size(model, resolution, **changes):
    kind = encoder_class(model)
    options, architecture = (
        kind.Options(**kind.paper | changes),
        kind.Architecture.choose(81, resolution),
    )
    network = kind(Patient.load(), resolution, options, architecture)
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


def test_parameter_counts_are_the_papers():
    table = {
        "down": [1, 1],
        "linear": [6561, 63_504],
        "inn": [1_866_270, 18_063_390],
        "cinn": [1_936_710, 2_449_197],
    }
    assert {model: [size(model, 9), size(model, 28)] for model in table} == table
    assert [size("nn", 9), size("nn", 28)] == pytest.approx([946_512, 4_270_900], rel=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_the_contract_of_every_encoder(model, trained):
    encoder = TrainedEncoder(shutil.copytree(trained(model), "moved"))
    saved = load_file("moved/best.safetensors")
    assert all(
        torch.equal(value, saved[name]) for name, value in encoder.network.state_dict().items()
    )
    stimuli = encoder.encode(DIGITS)
    assert stimuli.shape == (40, 81) and 0 < np.abs(stimuli).max() <= 3
    np.testing.assert_allclose(encoder.encode(DIGITS[3]), stimuli[3], atol=1e-4)
    assert not encoder.encode(np.zeros((9, 9)), refine=3).any()
    refined = encoder.encode(DIGITS, refine=15, exact=True)
    before, after = errors(encoder, encoder.encode(DIGITS, exact=True)), errors(encoder, refined)
    assert (after <= before + 1e-7).all() and after.mean() < before.mean()
    if encoder.network.searches:
        return
    # A small step along the gradient changes the output by as much as the gradient says.
    weights = [
        weight.requires_grad_()
        for weight in encoder.network.parameters()
        if weight.is_floating_point()
    ]
    energy = encoder.network(torch.from_numpy(DIGITS)).square().sum()
    gradients = torch.autograd.grad(energy, weights)
    rate = 0.002 * energy.item() / sum(gradient.square().sum() for gradient in gradients)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.data += rate * gradient
    assert np.square(encoder.encode(DIGITS)).sum() / energy.item() - 1 == pytest.approx(
        0.002, rel=0.2
    )


def test_the_cinn_inverts_and_knows_its_likelihood(trained):
    network = TrainedEncoder(trained("cinn")).network
    target, latent = (
        torch.from_numpy(DIGITS[:1]),
        torch.randn(1, 81, generator=torch.Generator().manual_seed(0)),
    )
    stimulus, likelihood = network.decode(latent, target)
    jacobian = torch.autograd.functional.jacobian(
        lambda z: network.decode(z[None], target)[0][0], latent[0]
    )
    expected = (
        torch.distributions.Normal(0, 1).log_prob(latent).sum() - jacobian.slogdet().logabsdet
    )
    assert [likelihood.item(), network.log_likelihood(stimulus, target).item()] == pytest.approx(
        [expected.item()] * 2, abs=1e-2
    )
    assert network.decode(network.search(target, latent, 10), target)[1] > likelihood + 1


@pytest.mark.parametrize("direction", ["percept-to-stimulus", "stimulus-to-percept"])
def test_the_inn_inverts_in_either_direction(direction, pairs):
    before = np.random.get_state()[1].copy()
    flow = TrainedEncoder(
        train("inn", data=pairs, steps=10, hidden=16, direction=direction)
    ).network.flow
    x = torch.randn(5, *flow.shapes[0])
    assert (flow(x)[0].sort().values - x.sort().values).abs().max() > 1e-3
    torch.testing.assert_close(flow(flow(x)[0], rev=True)[0], x, atol=1e-4, rtol=0)
    np.testing.assert_array_equal(np.random.get_state()[1], before)


def test_linear_is_ridge_regression(trained, pairs):
    encoder, store = TrainedEncoder(trained("linear")), Pairs(pairs)
    stimuli, percepts = store.read(slice(store.training_count))
    percepts = percepts.reshape(-1, 81).astype(float)
    ridge = Ridge(
        encoder.network.options.ridge * np.square(percepts).sum() / 81, fit_intercept=False
    )
    np.testing.assert_allclose(
        encoder.network.layer.weight, ridge.fit(percepts, stimuli).coef_, atol=1e-4
    )


def test_down_follows_a_rotated_array():
    corner = np.zeros((9, 9))
    corner[:3, :3] = 1
    for rotation, lit in ((0, "A1"), (180, "C3")):
        encoder = TrainedEncoder(
            train(
                "down",
                f"down{rotation}",
                patient=Patient(rows=3, cols=3, rotation_deg=rotation),
                resolution=9,
            )
        )
        assert encoder.electrodes[encoder.encode(corner).argmax()] == lit


@pytest.mark.parametrize(
    "keys", [{"max_active": 12}, {"max_active": 25}, {"max_total": 2, "levels": 31}]
)
def test_a_uniform_picture_lights_the_whole_array(keys):
    patient = Patient(implant="ArgusII", model="scoreboard", rho_um=200, **keys)
    encoder = TrainedEncoder(train("down", patient=patient, resolution=9, targets=DIGITS))
    on = patient.layout.microns[encoder.encode(np.ones((9, 9))) > 0]
    quarters = np.bincount((on > 0) @ (1, 2), minlength=4)
    assert len(on) >= 12 and np.abs(quarters - len(on) / 4).max() <= 1.5


def test_scores_match_their_definitions(trained):
    encoder = TrainedEncoder(trained("linear"))
    percepts = Simulator("paper", 9)(encoder.encode(DIGITS))
    nothing, record = records("eval --limit 40 --baseline", trained("linear"))
    mse = np.square(percepts - DIGITS).mean()
    ssim = np.mean(
        [structural_similarity(a, b, data_range=1) for a, b in zip(percepts, DIGITS, strict=True)]
    )
    expected = {
        "mae": np.abs(percepts - DIGITS).mean(),
        "mse": mse,
        "ssim": ssim,
        "psnr": -10 * np.log10(mse),
    }
    assert {name: record[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert list(record)[:5] == ["run", "model", "data", "seed", "params"]
    assert nothing["mse"] == pytest.approx(np.square(DIGITS).mean())
    assert nothing["acc"] == pytest.approx(0.1) and record["acc"] > 0.25


def test_training_through_the_simulator_approaches_the_optimum(trained, pairs):
    train("e2e", data=pairs, steps=250, hidden=64, batch_size=128, exact=True)
    down, e2e, optimum = (
        record["mse"] for record in records("eval runs --limit 8 --optimum", trained("down"))
    )
    assert optimum < e2e < (optimum + down) / 2


@pytest.mark.parametrize("patient", ["paper", EXAMPLES / "patients" / "argus2.toml"])
def test_the_default_flows_beat_downsampling_from_pairs_alone(patient):
    generate_pairs("data/pairs.zarr", 40_000, patient, resolution=9)
    runs = [train(model) for model in ("down", "cinn", "inn")]
    down, cinn, inn = (record["mse"] for record in evaluate(*runs, targets=DIGITS))
    assert max(cinn, inn) < down


def test_training_under_limits_beats_the_baseline():
    for model, options in {
        "down": {},
        "e2e": {"steps": 200, "hidden": 64, "batch_size": 64},
    }.items():
        train(
            model,
            patient=EXAMPLES / "patients/argus2.toml",
            resolution=9,
            targets="shapes",
            **options,
        )
    down, e2e = records("eval --targets shapes")
    assert e2e["mse"] < 0.9 * down["mse"]


def test_the_legibility_loss_never_meets_the_judge(pairs, monkeypatch):
    from retina_cli.prosthesis.data import classifiers

    asked = []
    monkeypatch.setattr(
        classifiers,
        "trained_classifier",
        lambda name, digits, resolution: (
            asked.append(name) or classifiers.Classifier(name, resolution)
        ),
    )
    train("e2e", data=pairs, steps=3, hidden=8, loss="legibility")
    assert asked and "judge" not in asked
    assert "labelled" in refusal("train --model e2e --loss legibility --targets shapes", code=2)


def test_limits_hold_through_refinement_and_export():
    np.save("digits.npy", DIGITS)
    run = train(
        "e2e",
        patient=EXAMPLES / "patients/argus2.toml",
        resolution=9,
        targets="digits.npy",
        steps=20,
        hidden=16,
    )
    encoder = TrainedEncoder(run)
    retina("export runs/e2e -o e2e.onnx")
    (exported,) = onnxruntime.InferenceSession("e2e.onnx").run(None, {"targets": DIGITS})
    assert np.isclose(exported, encoder.encode(DIGITS)).mean() > 0.99
    for stimuli in (exported, encoder.encode(DIGITS, refine=20)):
        assert (
            stimuli.min() == 0
            and stimuli.max() <= 1.5
            and stimuli.sum(axis=1, dtype=float).max() <= 9
        )
        assert (
            np.count_nonzero(stimuli, axis=1).max() <= 20
            and not stimuli[:, encoder.electrodes.index("B3")].any()
        )
        np.testing.assert_allclose(stimuli, stimuli.round(1), atol=1e-6)
    assert str(Path(tasks.__file__).parent).encode() not in Path("e2e.onnx").read_bytes()
    assert records("eval --targets digits.npy")[0]["note"] == "trained on these targets"


def test_a_flow_exports_and_offers_alternatives(trained, pairs):
    run = train("cinn", data=pairs, steps=20, hidden=16, blocks=2)
    retina("export -o flow.onnx", run)
    (exported,) = onnxruntime.InferenceSession("flow.onnx").run(None, {"targets": DIGITS})
    np.testing.assert_allclose(exported, TrainedEncoder(run).encode(DIGITS), atol=1e-3)
    np.save("digits.npy", DIGITS)
    retina("encode -o draws.npy --samples 3", trained("cinn-tuned"), "digits.npy")
    draws = np.load("draws.npy")
    assert draws.shape == (40, 3, 81) and draws.std(axis=1).mean() > 0.01
    assert "need a cINN" in refusal(
        "encode -o x.npy --samples 3", trained("down"), "digits.npy", code=2
    )


def test_faults_are_seeded_and_cost_accuracy(trained):
    rows = records("robustness --limit 40", trained("linear"))
    assert rows == records("robustness --limit 40", trained("linear"))
    changes = {(row["fault"], row["level"]): row["mse_change"] for row in rows}
    assert changes.pop(("none", 0)) == 0 and all(changes.values())
    assert (
        min(
            changes["pixel noise", 50], changes["failed electrodes", 0.25], changes["shift um", 500]
        )
        > 0
    )
    assert records("timing --limit 40", trained("linear"))[0]["items"] == 40


def test_requests_that_do_not_match(pairs, recording):
    assert "Did you mean 'cinn'" in refusal("train --model cinnn", code=2)
    assert "retina gen-pairs" in refusal("train --model cinn")
    assert "resolution 9" in refusal("train --model cinn --resolution 28 --data", pairs)
    assert "not a pairs store" in refusal("train --model cinn --data", recording)
    assert "Unknown setting 'history'" in refusal(
        "train --model cinn --history 3 --data", pairs, code=2
    )
