"""The Python interface: what an editor sees, its examples, and what it leaves alone."""

import doctest
import inspect
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import manifest

import retina_cli
from retina_cli import (
    Limits,
    Patient,
    Recording,
    RetinaError,
    Simulator,
    TrainedEncoder,
    TrainedModel,
    evaluate,
    generate_pairs,
    import_recording,
    import_spikes,
    synthesize,
    train,
)

PICTURES = np.random.default_rng(0).random((12, 20, 20))


@pytest.mark.parametrize("name", retina_cli.__all__)
def test_each_name_documents_its_arguments_and_its_example_runs(name):
    public = getattr(retina_cli, name)
    assert name in dir(retina_cli)
    documented = inspect.getdoc(public).partition("Arguments:")[2].partition("Example:")[0]
    arguments = ["args"] if public is RetinaError else inspect.signature(public).parameters
    assert [argument for argument in arguments if argument not in documented] == []
    names = dict(vars(inspect.getmodule(public)))
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public), names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


def test_arrays_work_where_paths_do(trained):
    np.save("pictures.npy", PICTURES)
    runs = [
        train("down", f"run{index}", targets=source, resolution=9)
        for index, source in enumerate(["pictures.npy", PICTURES, PICTURES.tolist()])
    ]
    assert len({tuple(manifest(run).files["best.safetensors"]) for run in runs}) == 1
    by_path, by_array = (evaluate(trained("linear"), targets=t) for t in ("pictures.npy", PICTURES))
    assert by_path[0]["mse"] == by_array[0]["mse"]

    encoder = TrainedEncoder(runs[0])
    np.testing.assert_allclose(encoder.encode("pictures.npy"), encoder.encode(PICTURES), atol=1e-6)

    counts = np.arange(24).reshape(12, 2)
    np.save("counts.npy", counts)
    stores = [
        import_recording("a", PICTURES, counts, 30),
        import_recording("b", "pictures.npy", "counts.npy", 30),
    ]
    assert manifest(stores[0]).files == manifest(stores[1]).files
    with pytest.raises(RetinaError, match="other settings"):
        import_recording("a", PICTURES, counts + 1, 30)

    Path("e.csv").write_text("x_um,y_um\n0,0\n300,100\n")
    assert Patient(implant=np.array([[0, 0], [300, 100]])) == Patient(implant="e.csv")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Patient(rho_um=-1), "rho_um = -1"),
        (lambda: Patient(implant="ArgusII", rows=3), "rows is for"),
        (lambda: Patient(implant="absent.csv"), "absent.csv"),
        (lambda: Patient(model="scorebored"), "phosphene model"),
        (lambda: Simulator(3), "A patient is"),
        (lambda: Simulator(resolution=2.5), "Resolution"),
        (lambda: Simulator(resolution=9)([["a"] * 81]), "not real numbers"),
        (lambda: Limits("paper")(torch.ones(2, 80)), r"\(N, 81\)"),
        (lambda: generate_pairs(seed=-1), "seed = -1"),
        (lambda: synthesize(seed=-1), "seed = -1"),
        (lambda: synthesize("/proc/nowhere", frames=500), "nowhere"),
        (lambda: import_recording("a", "absent.npy", "absent.npy", 30), "absent.npy"),
        (lambda: import_spikes("a", PICTURES, np.ones(3), np.arange(12)), "--spike-unit"),
        (lambda: Recording("absent"), "does not exist"),
        (lambda: TrainedModel("absent"), "does not exist"),
        (lambda: TrainedEncoder("absent"), "does not exist"),
        (lambda: train("down", patient=3), "patient = 3"),
        (lambda: train("down", targets=PICTURES * 2), r"\[0, 1\]"),
        (lambda: train("ln", patient="paper"), "--patient does not apply"),
        (lambda: evaluate(["a", "b"]), "A path is needed"),
        (lambda: evaluate(limit=0), "limit = 0"),
    ],
)
def test_expected_failures_raise_our_error(call, cause):
    with pytest.raises(RetinaError, match=cause):
        call()


def test_the_callers_state_is_left_alone(pairs, recording):
    def state():
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return *seeds, Path.cwd(), list(sys.argv)

    before = state()
    with torch.no_grad():
        flow = train("cinn", data=pairs, steps=2, hidden=4)
    cells = train("ltc", data=Recording(recording), steps=2, history=5)
    evaluate(flow, cells, limit=5)
    TrainedEncoder(flow).encode(PICTURES, samples=2)
    assert state() == before
