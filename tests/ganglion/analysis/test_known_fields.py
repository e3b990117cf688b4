"""`retina fields` on made-up cells, whose right answers are known."""

import known_cells
import numpy as np
import pytest
from scipy import signal
from support import records, refusal, retina

from retina_cli import Recording, import_recording, train

LAGS = np.arange(20)
BIPHASIC = np.exp(-((LAGS - 4) ** 2) / 3) - 0.5 * np.exp(-((LAGS - 8) ** 2) / 8)
DESCRIPTION = ("polarity", "row", "column", "sigma_pixels", "surround", "peak_ms")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def stored(movie, responses, rate=30, **options):
    responses = np.column_stack(responses)
    return import_recording("cells.zarr", movie, responses, rate, trust_clocks=True, **options)


def blob(movie, row, column, sigma):
    y, x = np.indices(movie.shape[1:3])
    return np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * sigma**2))


def drive(movie, field, course=BIPHASIC):
    seen = signal.lfilter(course, 1, (movie.reshape(len(movie), -1) - movie.mean()) @ field.ravel())
    return seen / seen.std()


def spikes(random, drive):
    return random.poisson(0.4 * np.logaddexp(0, 3 * drive - 1))


def assert_right(found, cells, rate):
    assert [each["polarity"] for each in found] == [cell.polarity for cell in cells]
    for ours, cell in zip(found, cells, strict=True):
        assert ours["sigma_pixels"] == pytest.approx(cell.sigma, rel=0.15)
        assert ours["peak_ms"] == pytest.approx(cell.peak_ms, abs=1001 / rate)
        assert ours["surround"] == pytest.approx(cell.surround, abs=0.31)
        np.testing.assert_allclose([ours["row"], ours["column"]], cell.centre, atol=0.3)


@pytest.mark.parametrize(
    ("rate", "frames", "scene"), [(5, 4000, "noise"), (120, 40_000, "noise"), (15, 9000, "natural")]
)
def test_every_nonlinearity_under_noise_and_natural_scenes(random, rate, frames, scene):
    shape = (16, 18)
    if scene == "noise":
        movie = known_cells.noise(random, frames, shape)
    else:
        movie = known_cells.natural(random, frames, shape, rate)
    cells = [known_cells.known_cell(random, movie, rate, link) for link in known_cells.LINKS]
    data = stored(movie, [random.poisson(cell.rate) for cell in cells], rate)
    assert_right(records("fields", data), cells, rate)


@pytest.mark.parametrize(("model", "options"), [("ln", {}), ("subunit", {"steps": 30})])
def test_a_model_tells_the_same_as_its_cells(random, model, options):
    movie = known_cells.noise(random, 8000, (12, 12))
    links = ("saturating", "falling back", "both signs")
    cells = [known_cells.known_cell(random, movie, 15, link) for link in links]
    responses = [*(random.poisson(cell.rate) for cell in cells), random.poisson(0.5, 8000)]
    run = train(model, data=stored(movie, responses, 15), **options)
    *found, deaf = records("fields", run)
    assert_right(found, cells, 15)
    assert "type" not in deaf
    assert deaf["p"] > 0.005 and all(deaf[key] is None for key in DESCRIPTION)
    saved = np.load(retina("fields -o fields.npz", run).strip())
    for index, cell in enumerate(cells[:2]):
        lags = min(len(cell.course), len(saved["lags_ms"]))
        true = np.multiply.outer(cell.course[:lags], cell.field)
        ours = np.multiply.outer(saved["time_course"][index, :lags], saved["field"][index])
        assert np.corrcoef(ours.ravel(), true.ravel())[0, 1] > 0.97
        assert np.corrcoef(saved["sta"][index, :lags].ravel(), true.ravel())[0, 1] > 0.5
    assert not saved["field"][3].any() and np.ptp(saved["most_exciting"][3]) == 0


def test_cells_that_drift_or_burst_get_no_field(random):
    movie = known_cells.natural(random, 2500, (6, 6), 5)
    responses = [known_cells.deaf_cell(random, 2500, 5) for _ in range(50)]
    found = records("fields", stored(movie, responses, 5))
    assert sum(cell["polarity"] is not None for cell in found) <= 1
    assert 0.35 < np.median([cell["p"] for cell in found]) < 0.65


def test_cells_with_nothing_to_say_and_a_movie_with_nothing_to_show(random):
    movie, steps = known_cells.noise(random, 2000, (8, 8)), np.arange(2000)
    responses = [steps * 0.0, steps * 0 + 3, steps == 100, steps == 1700, steps * np.nan]
    assert {cell["polarity"] for cell in records("fields", stored(movie, responses))} == {None}
    still = stored(movie * 0 + 128, [random.poisson(1, 2000)], force=True)
    assert records("eval", train("ln", data=still))[0]["r"] == 0


@pytest.mark.parametrize("shape", [(1, 1), (4, 5)])
def test_cells_that_follow_one_binary_pixel_of_one_frame(random, shape):
    movie = known_cells.noise(random, 3000, shape)
    light, delays = movie[:, 0, 0] / 127.5 - 1, [0, 1, 2, 3] * 3
    responses = [random.poisson(np.exp(-np.roll(light, delay))) for delay in delays]
    found = records("fields", stored(movie, responses, 20))
    assert [(cell["polarity"], cell["peak_ms"]) for cell in found] == [
        ("OFF", 50 * n) for n in delays
    ]


def test_bars_edges_and_microns(random):
    movie = known_cells.noise(random, 9000, (1, 40))
    places = [(20, 4), (0, 2), (30, 1)]
    responses = [spikes(random, drive(movie, blob(movie, 0, *place))) for place in places]
    found = records("fields", stored(movie, responses, pixel_um=25))
    for cell, (column, sigma) in zip(found, places, strict=True):
        assert cell["column"] == pytest.approx(column, abs=0.5)
        assert cell["sigma_um"] == pytest.approx(25 * sigma, rel=0.15)


def test_a_slow_cell_gets_a_long_history_and_fine_bins_a_fine_latency(random):
    movie = known_cells.noise(random, 2000, (8, 8))
    by_bin, field = np.repeat(movie, 6, axis=0), blob(movie, 4, 3, 1.2)
    courses = [BIPHASIC, -np.interp(np.arange(100) / 5, LAGS, BIPHASIC)]
    responses = [spikes(random, drive(by_bin, field, course)) for course in courses]
    fast, slow = records("fields", stored(movie, responses, 5, bins_per_frame=6))
    assert (fast["polarity"], slow["polarity"]) == ("ON", "OFF")
    assert fast["peak_ms"] == pytest.approx(133, abs=34)
    assert slow["peak_ms"] == pytest.approx(650, abs=67)
    assert len(np.load(retina("fields cells.zarr -o a.npz").strip())["lags_ms"]) > 40


def test_a_flash_that_repeats_has_polarities_but_no_size(random):
    movie = np.tile(np.repeat([255, 0], 60), 40).astype(np.uint8)[:, None, None]
    change = drive(movie, np.ones(1), BIPHASIC - BIPHASIC.mean())
    responses = [spikes(random, each) for each in (change, -change, abs(change), change * 0 + 1)]
    found = records("fields", stored(movie, responses))
    assert [cell["polarity"] for cell in found] == ["ON", "OFF", "ON-OFF", None]
    assert {cell[key] for cell in found for key in ("row", "sigma_pixels")} == {None}


@pytest.mark.parametrize("decay", [0, 0.9])
def test_a_trace_has_its_cells_latency_and_nonlinearity_whatever_its_decay(random, decay):
    movie = known_cells.noise(random, 9000, (8, 8))
    rate = np.maximum(drive(movie, blob(movie, 4, 3, 1.2), -BIPHASIC), 0) ** 2
    clean = signal.lfilter([1], [1, -decay], rate)
    trace = signal.lfilter([1], [1, -decay], rate + random.normal(0, 0.5, 9000))
    run = train("ln", data=stored(movie, [300 + trace + np.linspace(0, 1, 9000)], units="trace"))
    (cell,) = records("fields", run)
    assert (cell["polarity"], round(cell["peak_ms"])) == ("OFF", 133)
    assert records("eval", run)[0]["r"] > np.corrcoef(clean[-860:], trace[-860:])[0, 1] - 0.02


def test_the_saved_average_and_covariance_are_the_textbook_ones(random):
    movie = known_cells.noise(random, 4000, (5, 7))
    seen = drive(movie, blob(movie, 2, 3, 1), [0, 1, -0.5])
    counts = random.poisson(np.exp(seen - 1) + seen**2).astype(float)
    counts[random.random(4000) < 0.1] = np.nan
    data = stored(movie, [counts])
    saved = np.load(retina("fields -o a.npz", data).strip())
    lags, ((_, stop),) = len(saved["lags_ms"]), Recording(data).splits["train"]
    rows = [at for at in range(lags - 1, stop) if not np.isnan(counts[at])]
    windows = np.array([movie[at - np.arange(lags)] for at in rows], float)
    average = np.average(windows, 0, counts[rows]) - windows.mean(axis=0)
    np.testing.assert_allclose(saved["sta"][0], average, atol=0.3)
    traces = np.tensordot(windows, saved["field"][0], 2)
    traces /= traces.std()
    excess = np.cov(traces.T, aweights=counts[rows], ddof=0) - np.cov(traces.T, ddof=0)
    np.testing.assert_allclose(saved["stc"][0], excess, atol=0.01)
    assert excess[1, 1] > 0.3


def test_noise_at_a_screens_resolution_gives_what_its_checks_do(random):
    checks = known_cells.noise(random, 4000, (10, 10))
    screen = checks.repeat(9, axis=1).repeat(9, axis=2)[:, 4:, :-2]
    counts = spikes(random, drive(screen, blob(screen, 40, 50, 12)))
    (cell,) = records("fields", stored(screen, [counts]))
    assert (cell["polarity"], cell["sigma_pixels"]) == ("ON", pytest.approx(12, rel=0.1))
    np.testing.assert_allclose([cell["row"], cell["column"]], [40, 50], atol=1.5)
    (again,) = records("fields", train("ln", data="cells.zarr"))
    assert again["sigma_pixels"] == pytest.approx(cell["sigma_pixels"], rel=0.02)


def test_what_a_movie_cannot_show_is_null(random):
    stripes = known_cells.noise(random, 3000, (1, 16)).repeat(12, axis=1)
    counts = spikes(random, drive(stripes, blob(stripes, 5, 9, 1.5)))
    (cell,) = records("fields", stored(stripes, [counts]))
    assert (cell["row"], cell["column"]) == (None, pytest.approx(9, abs=0.3))
    assert np.load(retina("fields cells.zarr -o a.npz").strip())["field"].shape == (1, 12, 16)
    sweep = np.abs(np.arange(16) - np.linspace(-4, 20, 50)[:, None, None]) < 2
    bars = 255 * np.tile(sweep, (60, 12, 1)).astype(np.uint8)
    counts = spikes(random, -drive(bars, blob(bars, 5, 9, 1.5)))
    (cell,) = records("fields", stored(bars, [counts], force=True))
    assert cell["p"] < 0.005 and all(cell[key] is None for key in DESCRIPTION)


def test_cells_that_no_single_filter_describes(random):
    movie = known_cells.noise(random, 15_000, (14, 14))
    centre, ring = blob(movie, 7, 7, 1.2), blob(movie, 7, 7, 3)
    early, late = (drive(movie, centre, np.roll(BIPHASIC, delay)) for delay in (0, 1))
    weights = np.linalg.norm(centre), 0.8 * np.linalg.norm(ring) * centre.sum() / ring.sum()
    lagging = weights[0] * early - weights[1] * drive(movie, ring, np.roll(BIPHASIC, 2))
    units = signal.lfilter(BIPHASIC, 1, movie - movie.mean(), axis=0)
    pooled = drive(np.abs(units), blob(movie, 7, 7, 2), [1])
    responses = [
        random.poisson(np.maximum(late, 0) + np.maximum(-early, 0)),
        spikes(random, pooled),
        spikes(random, lagging / lagging.std()),
        random.poisson(np.exp(-((early - 0.2) ** 2))),
    ]
    uneven, subunits, surround, suppressed = records("fields", stored(movie, responses))
    assert uneven["polarity"] == subunits["polarity"] == "ON-OFF"
    assert subunits["sigma_pixels"] == pytest.approx(2, rel=0.2)
    assert surround["surround"] == pytest.approx(0.8, abs=0.15)
    assert suppressed["polarity"] is None


def test_saccades_do_not_make_a_cell_on_off():
    random = np.random.default_rng(513)
    movie = known_cells.natural(random, 24_000, (20, 24), 60)
    cells = [known_cells.known_cell(random, movie, 60, link) for link in known_cells.LINKS]
    counts = [random.poisson(cell.rate) for cell in cells]
    (cell,) = records("fields", stored(movie, [counts[5]], 60))
    assert (cell["polarity"], cells[5].link) == (cells[5].polarity, "falling back")


def test_a_surround_of_another_colour_is_opponent(random):
    movie = np.stack([known_cells.noise(random, 8000, (14, 14)) for _ in range(2)], axis=3)
    centre, ring = blob(movie, 7, 7, 1.2), blob(movie, 7, 7, 3.5)
    field = np.dstack([centre / centre.sum(), -0.8 * ring / ring.sum()])
    data = stored(movie, [spikes(random, drive(movie, field))], channel_axis="last")
    (cell,) = records("fields", data)
    assert cell["opponent"] and cell["surround"] == pytest.approx(0.8, abs=0.2)
    assert (cell["weight_0"], cell["weight_1"]) == (1, pytest.approx(0, abs=0.15))


def test_a_cell_that_is_lost_or_found_late_keeps_its_field(random):
    movie, steps = known_cells.noise(random, 8000, (8, 8)), np.arange(8000)
    counts = spikes(random, -drive(movie, blob(movie, 4, 3, 1.2)))
    responses = [counts * (steps < 4000), np.where(steps > 5800, counts, np.nan)]
    for cell in records("fields", stored(movie, responses)):
        assert (cell["polarity"], cell["sigma_pixels"]) == ("OFF", pytest.approx(1.2, rel=0.2))


def test_a_recording_has_no_other_data_or_session(recording):
    assert "are for a run" in refusal("fields --session 0", recording, code=2)
