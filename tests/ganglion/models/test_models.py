import copy
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from gpu_marks import needs_gpu
from safetensors.torch import load_file
from sklearn.linear_model import PoissonRegressor
from support import invoke, manifest, records, refusal, retina

from retina_cli import Recording, TrainedModel, import_recording, synthesize, train
from retina_cli.ganglion.kernels import blocks
from retina_cli.ganglion.models import MODELS, model_class
from retina_cli.ganglion.models.likelihoods import AbsoluteError, SquaredError
from retina_cli.ganglion.models.readout import Session

TABLE_1 = {
    "convnet": [227_251, 281_346, 421_993],
    "lstm": [46_761, 49_670, 53_563],
    "ltc": [49_442, 54_116, 59_830],
    "cfc": [47_496, 50_752, 55_144],
}
MOVIE = np.random.default_rng(0).integers(256, size=(90, 26, 30), dtype=np.uint8)


def session(height, width, cells, frame_rate=100, **fields):
    return Session(height=height, width=width, cells=cells, frame_rate=frame_rate, **fields)


def build(model, *sessions, seed=0, **options):
    torch.manual_seed(0)
    kind = model_class(model)
    options = kind.Options(**options)
    sessions = [each.model_copy(update={"history": options.history or 40}) for each in sessions]
    return kind(options, options.architecture(sessions, seed))


def size(model, cells, **options):
    return sum(
        weight.numel()
        for weight in build(model, session(50, 50, cells), **options).parameters()
        if weight.requires_grad
    )


def test_parameter_counts_are_the_papers():
    assert {model: [size(model, cells) for cells in (9, 14, 27)] for model in TABLE_1} == TABLE_1
    assert size("convnet", 9, history=20) == 191_251
    assert (
        size("cfc", 9, subsequences=2) == 44_616 - 64
    )  # Table 4 counts the norm that goes unused.


@pytest.mark.parametrize(
    ("model", "height", "width", "options", "in_pieces"),
    [
        ("convnet", 30, 27, {"history": 18}, False),
        ("lstm", 19, 34, {"history": 7}, False),
        ("lstm", 19, 34, {"history": 7}, True),
        ("ltc", 16, 16, {"history": 10, "subsequences": 3, "overlap": 1}, True),
        ("cfc", 50, 50, {}, False),
    ],
)
def test_fast_paths_give_the_plain_outputs_and_gradients(
    model, height, width, options, in_pieces, monkeypatch
):
    if in_pieces:  # As a large batch goes: the first clip keeps its maps, and the others do not.
        monkeypatch.setattr(blocks, "PIXELS_A_PIECE", 1)
        monkeypatch.setattr(blocks, "KEPT_PIECES", 1)
    fast = build(model, session(height, width, 5), **options)
    for norm in fast.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(norm.weight)  # A negative weight pools the smallest input.
    plain = copy.deepcopy(fast)
    plain.fast = False
    clips = torch.randint(256, (2, fast.window.history + 20, height, width), dtype=torch.uint8)
    weights, results = torch.randn(2, 21, 5), []
    for network in (fast, plain):
        torch.manual_seed(1)
        ((output := network.output(clips)) * weights).sum().backward()
        gradient = torch.cat(
            [weight.grad.flatten() for weight in network.parameters() if weight.grad is not None]
        )
        results.append((output, network.eval().output(clips), gradient))
    for ours, theirs, tolerance in zip(*results, (1e-4, 1e-4, 1e-2), strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize(
    ("size", "colours", "options"),
    [(1.5, 1, {}), (4.0, 1, {"channels": 32, "rank": 1, "history": 7}), (1.5, 3, {"history": 9})],
)
def test_the_subunit_kernel_gives_each_plain_gradient(size, colours, options):
    shape = session(
        31, 27, 3, 30, centres=[[0, 3], [10, 20], [30, 26]], sizes=[size] * 3, channels=colours
    )
    fast = build("subunit", shape, **options)
    fast.readout().pixel_shift.fill_(120)
    for weight in fast.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    plain = copy.deepcopy(fast)
    plain.fast = False
    clips = torch.randint(256, (3, fast.window.history + 21, *shape.frame_shape), dtype=torch.uint8)
    results = []
    for network in (fast, plain):
        output = network.output(clips).log()
        results.append([output, *torch.autograd.grad(output.square().sum(), network.parameters())])
    for ours, theirs in zip(*results, strict=True):
        assert 0 <= (ours - theirs).norm() / theirs.norm() <= 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_the_contract_of_every_model(name, trained):
    model = TrainedModel(shutil.copytree(trained(name), "moved"))
    rates = model.predict(MOVIE)
    lag = 0 if name in ("ln", "subunit") else 1
    assert (model.history, model.first_lag, model.warm_up) == (12, lag, 11 + lag)
    first = model.warm_up
    assert rates.shape == (90, 4) and np.isnan(rates[:first]).all() and (rates[first:] >= 0).all()
    close = {"rtol": 1e-3, "atol": 1e-5}
    np.testing.assert_allclose(model.predict(MOVIE / 255), rates, **close)

    changed = MOVIE.copy()
    changed[40] = 255 - changed[40]
    moved = np.flatnonzero(
        np.abs(model.predict(changed) - rates).max(axis=1) > 2e-6 * rates[12:].max()
    )
    assert len(moved) and moved.min() >= 40 + lag and moved.max() <= 51 + lag

    stream = model.stream()
    np.testing.assert_allclose([stream(frame) for frame in MOVIE[:-1]], rates[:-1], **close)
    np.testing.assert_allclose(stream.upcoming, rates[-2 + lag], **close)

    retina("export moved -o model.onnx")
    windows = np.stack([MOVIE[start : start + 12] for start in range(7)]).astype("f4")
    graph = onnxruntime.InferenceSession("model.onnx")
    (exported,) = graph.run(None, {"windows": windows})
    np.testing.assert_allclose(exported, rates[first : first + 7], **close)
    assert graph.get_modelmeta().custom_metadata_map["first_lag"] == str(lag)


@pytest.mark.parametrize("name", ["lstm", "ltc", "cfc"])
def test_a_recurrent_model_starts_from_the_linear_fit(name, trained, recording):
    model = TrainedModel(trained(name))
    linear = TrainedModel(train("ln", data=recording, history=12, first_lag=1))
    movie = Recording(recording).frames[:400]
    ours, theirs = (each.predict(movie)[12:].T for each in (model, linear))
    assert min(np.corrcoef(*pair)[0, 1] for pair in zip(ours, theirs, strict=True)) > 0.95
    first_filter = model.network.core.convolutions[0].weight[0, :, 1, 1].detach().numpy()
    true_courses = Recording(recording).array("true_time_courses")[:, 11::-1]
    assert np.abs(np.corrcoef(first_filter, true_courses)[0, 1:]).max() > 0.8


def test_a_run_says_when_its_network_added_nothing(recording):
    train("lstm", data=recording, history=12, steps=3, batch_size=64, head_lr=30)
    train("ln", data=recording, history=12, first_lag=1)
    linear, recurrent = records("eval runs/ln runs/lstm")
    assert recurrent["kept"] == "only the direct fit" and "kept" not in linear
    assert recurrent["r"] == pytest.approx(linear["r"], abs=1e-4)
    assert "only the direct fit" in retina("eval runs/ln runs/lstm --table")


def test_each_seed_has_its_own_wiring():
    masks = [
        build("ltc", session(16, 16, 9), seed=seed).readout().network.rnn_cell.sensory_sparsity_mask
        for seed in (0, 1)
    ]
    assert not torch.equal(*masks)


def test_ln_matches_scikit_learn():
    random = np.random.default_rng(0)
    movie = random.integers(256, size=(3000, 3, 3), dtype=np.uint8)
    counts = random.poisson(
        np.exp(np.roll((movie.reshape(-1, 9) / 128 - 1) @ random.normal(0, 0.4, 9), 1) - 1)
    )
    np.savez("lab.npz", movie=movie, counts=counts)
    store = import_recording("store", "lab.npz:movie", "lab.npz:counts", 30)
    run = train(
        "ln",
        data=store,
        history=1,
        first_lag=1,
        rank=1,
        link="exp",
        reach=99,
        ridge=200,
        steps=200,
        lr=0.02,
        run=4096,
        batch_size=4096,
    )
    model = TrainedModel(run)

    model.network.load_state_dict(load_file(run / "last.safetensors"))
    ((_, stop),) = Recording(store).splits["train"]
    pixels = model.network.readout().normalised(torch.from_numpy(movie)).flatten(1).numpy()
    oracle = PoissonRegressor(alpha=200 / stop, tol=1e-8).fit(pixels[: stop - 1], counts[1:stop])
    np.testing.assert_allclose(model.predict(movie)[1:, 0], oracle.predict(pixels[:-1]), rtol=0.01)


def test_new_cells_train_on_a_frozen_core(trained):
    other = synthesize("other", cells=2, frames=1500, seed=1, height=20, width=20)
    parent = trained("subunit")
    run = train("subunit", data=other, steps=3, train_minutes=0.1, start_from=parent)
    ours, theirs = (TrainedModel(path).network.core.state_dict() for path in (run, parent))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert records("eval")[0]["train_minutes"] == 0.1
    assert "history = 12" in refusal("train --model subunit --history 9 --from", parent, code=2)


def test_options_reach_the_network(recording):
    def network(options):
        command = f"train {options} --steps 2 --batch-size 32 --head-lr 0.005 --data"
        return TrainedModel(retina(command, recording).strip()).network

    lstm = network("--model lstm --loss mae --hidden 5")
    assert (
        isinstance(lstm.readout().likelihood, AbsoluteError)
        and lstm.readout().memory.hidden_size == 5
    )
    cfc = network("--model cfc --preset paper --subsequences 2 --overlap 2 --latent 8")
    assert isinstance(cfc.readout().likelihood, SquaredError) and cfc.readout().pixel_scale == 255
    assert (cfc.core.convolutions[0].in_channels, cfc.core.dense.out_features) == (21, 8)
    assert cfc.parameter_groups()[1]["lr"] == 0.005 and manifest("runs/cfc").facts["steps"] == 2
    assert all(record["synthetic"] and "synthetic" in record["data"] for record in records("eval"))


@pytest.mark.parametrize("name", MODELS)
def test_sessions_share_the_core_and_nothing_else(name):
    shape = {"lags": 6, "rank": 2, "knots": 9, "knot_spacing": 1}
    sessions = [
        session(
            26,
            30,
            cells,
            centres=[[9, 9]] * cells,
            sizes=[2.0] * cells,
            linear=shape | {"reaches": [5] * cells},
        )
        for cells in (2, 3)
    ]
    network = build(name, *sessions, history=6)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    rates = network(torch.from_numpy(MOVIE[None, :20]), session=1)
    assert rates.shape == (1, 15, 3)
    rates.sum().backward()
    moved = {
        ".".join(key.split(".")[: 2 if key.startswith("readouts") else 1])
        for key, weight in network.named_parameters()
        if weight.grad is not None and weight.grad.any()
    }
    assert moved == {"readouts.1"} | ({"core"} if network.core else set())


@pytest.mark.parametrize("name", ["subunit", "lstm"])
def test_a_run_outlives_the_constants_that_shaped_it(name, trained, monkeypatch):
    before = TrainedModel(trained(name)).predict(MOVIE)
    for constant in ("FIELD_IN_STEPS", "MEMORY_SECONDS", "FILTER_SHARE", "LARGEST_FIELD"):
        monkeypatch.setattr(f"retina_cli.ganglion.models.subunit.options.{constant}", 0.1)
    monkeypatch.setattr("retina_cli.ganglion.models.recurrent.FEWEST_SPARE", 30)
    np.testing.assert_array_equal(TrainedModel(trained(name)).predict(MOVIE), before)


def test_requests_that_do_not_fit(recording, pairs, trained):
    small = synthesize("small", cells=2, frames=500, height=12, width=12)
    assert "at least 25x25" in refusal("train --model convnet --data", small)
    assert "needs 500 frames" in refusal("train --model ln --history 500 --data", recording)
    assert "not a recording store" in refusal("train --model cfc --data", pairs)
    assert "at least 7" in refusal("train --model cfc --hidden 6 --data", recording, code=2)
    assert "do not tile" in refusal("train --model cfc --subsequences 3", code=2)
    assert "do not match" in refusal("eval --data small", trained("ln"))
    assert "(T, 26, 30)" in refusal("predict -o x.npy", trained("ln"), small)
    assert "does not apply" in refusal("eval --refine 3", trained("ln"), code=2)


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_run_made_on_a_gpu_loads_anywhere(name, recording):
    run = train(name, data=recording, steps=3, history=12, device="cuda")
    np.testing.assert_allclose(
        *(TrainedModel(run, device).predict(MOVIE) for device in ("cpu", "cuda")),
        rtol=2e-4,
        atol=1e-5,
    )


def test_training_says_when_cells_are_predicted_to_be_silent(recording):
    command = "train --model lstm --preset paper --steps 1 --batch-size 16 --history 4 --data"
    said = invoke([*command.split(), str(recording)]).stderr
    ((start, stop),) = Recording(recording).splits["val"]
    rates = TrainedModel("runs/lstm").predict(Recording(recording).frames[start:stop])[4:]
    silent = int((rates == 0).all(axis=0).sum())
    assert silent and f"no response at all for {silent} of the cells" in said
