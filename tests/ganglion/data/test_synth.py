import numpy as np
import pytest
from scipy import signal, stats
from scipy.spatial import distance
from support import retina

from retina_cli import Recording, synthesize
from retina_cli.ganglion.data import synth_cells
from retina_cli.ganglion.data.synth_cells import Retina

OFF, ON, OFF_SUBUNIT, ON_SUBUNIT, ON_OFF = range(5)


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def five_cells(side=80, channels=1):
    return Retina(5, (side, side, channels), np.random.default_rng(0))


def drive_by(cells, contrast):
    """`contrast` runs from -1 to 1."""
    movie = (127.5 + 127.5 * contrast).astype(np.float32)
    return cells.drive(movie.__getitem__, len(movie))


@pytest.mark.parametrize("colour", [False, True])
def test_the_stored_filters_give_the_rates_of_linear_cells_and_no_others(colour):
    recording = Recording(
        synthesize("s", 10, 500, height=40, width=44, scene="noise", colour=colour)
    )
    true = {
        name: recording.array(f"true_{name}")
        for name in ("fields", "surrounds", "time_courses", "surround_time_courses", "colours")
    }
    movie = recording.frames[500:].reshape(1000, 40, 44, -1) / 255 - 0.5
    rates, fits = recording.array("true_rates"), []
    for cell in range(10):
        fields, surrounds, course, late, colours = (each[cell] for each in true.values())
        centre, surround = (
            np.einsum("thwc,hw,c->t", movie, each, colours)
            for each in (fields + surrounds, surrounds)
        )
        drive = np.convolve(centre, [0, *course]) - np.convolve(surround, [0, *late])
        fits.append(stats.spearmanr(drive[:1000], rates[:, cell]).statistic)
    fits, subunits = np.array(fits), recording.array("true_subunits")
    polarities = recording.array("true_polarities")
    assert polarities.tolist() == [-1, 1, -1, 1, 0, 1, -1, 1, -1, 0]
    assert subunits.sum() == 6 and fits[~subunits].min() > 0.9999
    assert all(0.7 < fit < 0.93 for fit in fits[subunits & (polarities != 0)])
    assert fits[polarities == 0].max() < 0.5


def test_only_cells_with_subunits_answer_a_fine_reversing_grating():
    cells, reversals = five_cells(), np.sin(2 * np.pi * 4 * np.arange(200) / 100)[:, None, None]
    fine, coarse = (
        drive_by(cells, reversals * np.cos(2 * np.pi * np.arange(80) / period) * np.ones((80, 1)))
        for period in (7, 1000)
    )
    # Over the last second, element k of the spectrum is at k Hz.
    doubled = np.abs(np.fft.rfft(fine[100:], axis=0))[8]
    assert doubled[[OFF, ON]].max() < 1e-3 < 1 < doubled[OFF_SUBUNIT:].min()
    assert fine[100:, OFF_SUBUNIT:].mean(axis=0).min() > 0.02
    assert np.abs(fine[100:, OFF]).max() < 0.02 * np.abs(coarse[100:, OFF]).max()


def test_flashes_show_each_polarity():
    cells, step = five_cells(20), np.ones((100, 20, 20))
    light, dark = (drive_by(cells, sign * step)[:9].max(axis=0) for sign in (1, -1))
    bias = (light - dark) / (light + dark)
    assert bias[[OFF, OFF_SUBUNIT]].max() < -0.7 and bias[[ON, ON_SUBUNIT]].min() > 0.7
    assert abs(bias[ON_OFF]) < 0.3


@pytest.mark.parametrize("cell", [OFF, ON])
def test_the_surround_opposes_the_centre_and_comes_later(cell):
    cells = five_cells()
    truth = {name: values[cell] for name, values in cells.truth().items()}
    radii = np.hypot(*(np.indices((80, 80)) - truth["true_centres"][:, None, None]))
    flash = (np.arange(100) == 0)[:, None, None] * truth["true_polarities"]
    spot, ring = (
        drive_by(cells, flash * shape)[:, cell]
        for shape in (radii < truth["true_sigmas"], radii > 3.5 * truth["true_sigmas"])
    )
    assert ring.argmin() - spot.argmax() in (2, 3) and ring.min() < -0.4 * spot.max() < 0


def test_one_type_is_colour_opponent():
    cells = five_cells(20, channels=2)
    first, second = (drive_by(cells, np.ones((100, 20, 20, 1)) * each)[6] for each in np.eye(2))
    assert (first * second < 0).tolist() == [False, True, False, False, False]


def test_each_type_tiles_the_frame():
    truth = Retina(200, (60, 90, 1), np.random.default_rng(0)).truth()
    for kind in range(5):
        centres = truth["true_centres"][truth["true_types"] == kind]
        nearest = np.sort(distance.cdist(centres, centres))[:, 1]
        # Random places would give a regularity index of about 2.
        assert len(centres) == 40 and nearest.mean() / nearest.std() > 5
        assert np.all(np.ptp(centres, axis=0) > (33, 50))


def test_the_size_of_a_block_changes_nothing(monkeypatch):
    noise = np.random.default_rng(0).uniform(-1, 1, (400, 12, 12))
    whole = drive_by(five_cells(12), noise)
    monkeypatch.setattr(synth_cells, "VALUES_AT_ONCE", 1)
    np.testing.assert_allclose(drive_by(five_cells(12), noise), whole, atol=1e-5)


def test_calcium_is_the_rate_through_a_decay_with_noise_and_drift():
    retina("synth -o s --calcium --colour --cells 2 --frames 20k --height 8 --width 8")
    recording = Recording("s")
    assert recording.units == "trace" and recording.frames.shape == (21_000, 8, 8, 2)
    decayed = signal.lfilter([1], [1, -np.exp(-1 / 30)], recording.array("true_rates"), axis=0)
    for cell in range(2):
        mean = recording.responses[20_000:][100:, cell]
        assert correlation(mean, decayed[100:, cell]) > 0.97
        assert correlation(mean, recording.array("true_rates")[100:, cell]) < 0.7
    # Spikes only ever raise a trace, so its sharp falls are noise, and its floor shows drift.
    trace = recording.responses[:20_000]
    assert np.quantile(np.diff(trace, axis=0), 0.01) < -0.1
    assert np.ptp(np.quantile(trace.reshape(20, -1, 2), 0.05, axis=1), axis=0).min() > 0.1
