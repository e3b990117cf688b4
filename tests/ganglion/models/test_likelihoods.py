"""The likelihood follows the recording, and the responses' unit changes nothing."""

import numpy as np
import pytest
import torch
from scipy import signal, stats

from retina_cli import Recording, TrainedModel, evaluate, import_recording, train
from retina_cli.ganglion.data.statistics import measure_statistics

RANDOM = np.random.default_rng(0)
MOVIE = RANDOM.integers(0, 256, (1500, 4, 4), np.uint8)
DRIVE = np.roll(MOVIE[:, 1, 1:3] / 127.5 - 1, 1, axis=0)
GAPS = np.where(RANDOM.random(DRIVE.shape) < [0.4, 0], np.nan, 0)
COUNTS = RANDOM.poisson([0.3, 2] * np.exp(DRIVE)) + GAPS
RATES = RANDOM.gamma([0.5, 3] * np.exp(DRIVE)) + GAPS
TRACES = np.maximum(DRIVE, 0) + RANDOM.normal(0, [0.1, 0.5], DRIVE.shape) + GAPS
CALCIUM = signal.lfilter([1], [1, -0.5], np.nan_to_num(TRACES), axis=0) + GAPS


def fitted(model, name, responses, units, steps=10):
    data = import_recording(f"{name}.zarr", MOVIE, responses, 30, units=units)
    return TrainedModel(train(model, name, data=data, history=4, steps=steps))


@pytest.mark.parametrize(("responses", "units"), [(COUNTS, "counts"), (CALCIUM, "trace")])
def test_the_loss_times_the_spikes_is_the_log_likelihood(responses, units):
    network = fitted("ln", "run", responses, units, steps=1).network
    ((_, stop),) = Recording("run.zarr").splits["train"]
    recorded, readout = responses[:stop], network.readout()
    outputs = 0.1 + torch.rand(2, *recorded.shape, generator=torch.Generator().manual_seed(0))
    outputs[1] += 1
    ours = [network.loss(each, torch.tensor(recorded).float()).item() for each in outputs]
    means = readout.in_units(outputs).numpy()
    if units == "trace":
        # Each error is normal about what is left of the last one.
        errors, left = recorded - means, readout.decays.numpy()
        assert left.min() > 0.1
        spread = np.nanstd(recorded, axis=0) * np.sqrt(1 - left**2)
        logs = stats.norm.logpdf(errors[:, 1:], left * errors[:, :-1], spread)
        # An error just after a gap has no known one before it, and the others stand in for it.
        logs *= np.isfinite(errors).mean() / np.isfinite(logs).mean()
    else:
        logs = stats.poisson.logpmf(recorded, means)
    first, second = np.nansum(logs, axis=(1, 2))
    assert (ours[0] - ours[1]) * readout.spike_count.item() == pytest.approx(second - first, 1e-2)


@pytest.mark.parametrize("model", ["ln", "subunit"])
@pytest.mark.parametrize(
    ("responses", "units", "gain", "offset"),
    [
        (COUNTS, "counts", 0.1, 0),
        (RATES, "rates", 100, 0),
        (TRACES, "trace", [1e-3, 50], [2, -900]),
    ],
    ids=["counts", "rates", "traces"],
)
def test_the_unit_changes_nothing(model, responses, units, gain, offset):
    expected = fitted(model, "plain", responses, units).predict(MOVIE[:200])
    other = fitted(model, "other", responses * gain + offset, units.replace("counts", "rates"))
    found = (other.predict(MOVIE[:200]) - offset) / gain
    assert np.nanmean(np.abs(found - expected)) < 0.02 * np.nanstd(expected)


def test_rounded_rates_are_not_taken_for_spikes():
    data = Recording(import_recording("hz", MOVIE, (40 * RATES).round(), 30, units="rates"))
    assert measure_statistics(data, data.splits["train"]).one_spike is None


@pytest.mark.parametrize("model", ["ln", "subunit"])
def test_a_trace_is_fitted_with_gaussian_noise_and_scored_by_its_variance(model):
    trained = fitted(model, "run", TRACES - 5, "trace", steps=40)
    assert trained.session.shape.loss == "gaussian"
    clear, _ = evaluate("run", per_cell=True)
    errors = (trained.predict(MOVIE[-150:]) - (TRACES[-150:] - 5))[40:, 0]
    expected = 1 - np.nanvar(errors) / np.nanvar(TRACES[-110:, 0])
    assert clear["r2"] == pytest.approx(expected, abs=1e-4) and expected > 0.7
    assert "bits_per_spike" not in clear
