"""What a recording can hold: traces, colour, fine bins, gaps and a scale."""

import numpy as np
import onnxruntime
import pytest
import tifffile
from support import retina

from retina_cli import (
    Recording,
    RetinaError,
    TrainedModel,
    evaluate,
    import_recording,
    import_spikes,
    train,
)
from retina_cli.core.reading.arrays import open_array
from retina_cli.ganglion.importing.axes import Arranged
from retina_cli.ganglion.importing.movies import extent_of
from retina_cli.ganglion.models import MODELS

RANDOM = np.random.default_rng(1)
MOVIE = RANDOM.integers(0, 256, (3000, 6, 7), np.uint8)
CONTRAST = (MOVIE / 127.5 - 1).astype(np.float32)
DRIVE = np.roll(CONTRAST[:, 2, 2:5], 2, axis=0)
COUNTS = RANDOM.poisson(2 * np.exp(DRIVE)).astype(float)
ONSETS = 5 + np.arange(3000) / 30


def imported(*sources, name="r", **options):
    return Recording(import_recording(name, *sources, **options))


def fitted(recording, name="run"):
    return TrainedModel(train("ln", name, data=recording))


def test_a_trace_on_its_own_clock_is_averaged_over_each_frame():
    times = np.arange(0, 110, 1 / 7.8)
    traces = np.stack([3 * times - 100, -times])
    clocks = {"frame_times": ONSETS, "response_times": times, "frame_unit": "s"}
    recording, middles = imported(MOVIE, traces, **clocks), ONSETS + 1 / 60
    assert recording.units == "trace"
    expected = np.stack([3 * middles - 100, -middles], axis=1)
    np.testing.assert_allclose(recording.responses[:], expected, atol=1e-4)


def test_a_negative_trace_is_predicted_in_its_own_units():
    with pytest.raises(RetinaError, match="--units trace"):
        imported(MOVIE, DRIVE - 3, 30)
    model = fitted(imported(MOVIE, DRIVE - 3, 30, units="trace"))
    assert np.abs(model.predict(MOVIE) - (DRIVE - 3))[-200:].mean() < 0.1


@pytest.mark.parametrize("channels", [2, 3, 6])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_colour_is_kept_wherever_its_axis_is(channels, place):
    movie = RANDOM.integers(0, 256, (60, 8, 9, channels), np.uint8)
    axis = {"channel_axis": "last" if place == 3 else "first"} if channels > 4 else {}
    sources = np.moveaxis(movie, 3, place), COUNTS[:60, 0], 30
    np.testing.assert_array_equal(imported(*sources, **axis).frames[:], movie)
    one = imported(*sources, name="one", channel=1, **axis)
    np.testing.assert_array_equal(one.frames[:], movie[..., 1])


def test_two_colours_do_not_pass_for_two_trials():
    with pytest.raises(RetinaError, match="--channel-axis"):
        imported(MOVIE[:120].reshape(2, 60, 6, 7), COUNTS[:60, :2].T, 30)


@pytest.mark.parametrize(("part", "shape"), [(np.s_[:, 0, 0], (1, 1)), (np.s_[:, 0], (1, 7))])
def test_full_field_and_bars(part, shape):
    frames = imported(MOVIE[part], COUNTS, 30).frames[:]
    np.testing.assert_array_equal(frames, MOVIE[part].reshape(-1, *shape))


def test_bins_finer_than_frames_equal_a_movie_of_repeated_frames():
    movie = MOVIE[:1000]
    counts = RANDOM.poisson(np.roll(np.repeat(movie[:, 2, 2:4], 3, axis=0), 4, axis=0) / 100)
    trains = [(np.repeat(np.arange(3000), cell) + 0.5) / 30 for cell in counts.T]
    path = import_spikes("fine", movie, trains, frame_rate=10, spike_unit="s", bins_per_frame=3)
    fine = Recording(path)
    np.testing.assert_array_equal(fine.frames[:], movie)
    np.testing.assert_array_equal(fine.responses[:], counts)
    repeated = imported(np.repeat(movie, 3, axis=0), counts, 30)
    ours, plain = (
        TrainedModel(train("ln", name, data=data, history=9))
        for name, data in {"a": fine, "b": repeated}.items()
    )
    expected = plain.predict(np.repeat(movie[:50], 3, axis=0))
    np.testing.assert_allclose(ours.predict(movie[:50]), expected, rtol=0.02)
    stream = ours.stream()
    streamed = np.concatenate([stream(frame) for frame in movie[:50]])
    np.testing.assert_allclose(streamed, ours.predict(movie[:50]), rtol=1e-3)


def test_unknown_responses_stay_out_of_the_fit_and_the_score():
    gaps = np.where(RANDOM.random(COUNTS.shape) < [0.6, 0.3, 0], np.nan, COUNTS)
    recording = imported(MOVIE, gaps, 30)
    rates = fitted(recording).predict(MOVIE[-300:])[40:]
    np.testing.assert_allclose(rates.mean(axis=0), 2 * np.exp(DRIVE[-260:]).mean(axis=0), rtol=0.1)
    pairs = zip(rates.T, gaps[-260:].T, strict=True)
    each = [np.corrcoef(ours[seen >= 0], seen[seen >= 0])[0, 1] for ours, seen in pairs]
    assert evaluate("run")[0]["r"] == pytest.approx(np.mean(each), abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_on_a_trace_with_gaps_in_fine_bins(model, recording):
    source = Recording(recording)
    trace = np.repeat(source.responses[:600], 2, axis=0) - 7
    trace[100:700, 0] = np.nan
    data = imported(source.frames[:600], trace, 50, units="trace", bins_per_frame=2)
    run = train(model, data=data, steps=60 if model == "ln" else 3, batch_size=32, history=12)
    rates = TrainedModel(run).predict(source.frames[:100])[12:]
    np.testing.assert_allclose(rates.mean(axis=0), np.nanmean(trace, axis=0), atol=1)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_padding_repeats_are_no_silence(filler):
    repeats = RANDOM.poisson(2, (6, 100, 3)).astype(float)
    padded = repeats.copy()
    padded[5], padded[3:, :, 1] = filler, filler
    recording = imported(MOVIE[100:], COUNTS[100:], 30, MOVIE[:100], padded)
    expected = repeats[:5].mean(axis=0)
    expected[:, 1] = repeats[:3, :, 1].mean(axis=0)
    np.testing.assert_allclose(recording.responses[-100:], expected, rtol=1e-6)


def test_test_responses_in_hz_are_converted_or_refused():
    sources, repeats = (MOVIE[100:], COUNTS[100:], 30, MOVIE[:100]), RANDOM.poisson(2, (7, 100, 3))
    mean = repeats.mean(axis=0)
    np.testing.assert_allclose(imported(*sources, repeats * 30.0).responses[-100:], mean, rtol=1e-5)
    with pytest.raises(RetinaError, match="--test-units"):
        imported(*sources, mean * 30, name="b")
    said = imported(*sources, mean * 30, name="b", test_units="rates")
    np.testing.assert_allclose(said.responses[-100:], mean, rtol=1e-5)


@pytest.mark.parametrize("hertz", [1, 30], ids=["counts", "rates"])
def test_test_responses_that_were_summed_over_repeats_are_refused(hertz):
    sources = MOVIE[100:], hertz * COUNTS[100:], 30, MOVIE[:100]
    total = hertz * 5 * COUNTS[:100]
    with pytest.raises(RetinaError, match="repeats were summed"):
        imported(*sources, total)
    np.testing.assert_allclose(imported(*sources, total / 5).responses[-100:], total / 5)
    said = imported(*sources, total, name="b", test_units="counts" if hertz == 1 else "rates")
    np.testing.assert_allclose(said.responses[-100:], total)


def test_a_response_rate_that_stretches_the_trace_is_refused():
    trace = np.repeat(DRIVE, 2, axis=0)
    with pytest.raises(RetinaError, match=r"At 60.* Hz both would end together"):
        imported(MOVIE, trace, 30, response_rate=50)
    runs_on = imported(MOVIE[:2000], trace, 30, response_rate=60)
    assert runs_on.facts.lag_s == pytest.approx(2 / 30)
    assert imported(MOVIE, trace, 30, name="b", response_rate=50, partial=True).facts.lag_s is None


def test_half_floats_have_the_scale_of_their_values():
    noise = np.random.default_rng(0).normal(128, 40, MOVIE.shape).astype(np.float16)
    assert extent_of(Arranged(open_array(noise), "thw")).mean == pytest.approx(128, abs=1)


def test_a_model_of_contrast_knows_the_same_movie_in_eight_bits():
    model = fitted(imported(CONTRAST, COUNTS, 30, pixel_um=20))
    expected = model.predict(CONTRAST[:80])
    for same in (MOVIE[:80], MOVIE[:80].transpose(1, 2, 0), MOVIE[:80].astype(np.uint16) * 257):
        np.testing.assert_allclose(model.predict(same), expected, rtol=1e-4)
    stream = model.stream()
    np.testing.assert_allclose([stream(frame) for frame in MOVIE[:80]], expected, rtol=1e-3)
    np.testing.assert_allclose(model.predict(MOVIE[:80] / 255, black=0, white=1), expected, 1e-4)
    bytes_ = imported(MOVIE, COUNTS, 30, name="bytes")
    assert evaluate("run", data=bytes_)[0]["mae"] == pytest.approx(evaluate("run")[0]["mae"], 1e-4)
    for cause, movie, options in [
        ("--black", MOVIE / 255, {}),
        ("frame rate", MOVIE, {"frame_rate": 60}),
        ("microns", MOVIE, {"pixel_um": 40}),
    ]:
        with pytest.raises(RetinaError, match=cause):
            model.predict(movie, **options)

    retina("export run -o model.onnx")
    windows = np.stack([CONTRAST[: model.history], MOVIE[: model.history]])
    right, foreign = onnxruntime.InferenceSession("model.onnx").run(None, {"windows": windows})[0]
    np.testing.assert_allclose(right, expected[model.warm_up], rtol=1e-3)
    assert np.isnan(foreign).all()


def test_a_dark_float_movie_is_not_taken_for_a_bright_one():
    model, dark = fitted(imported(MOVIE + 0.25, COUNTS, 30, black=0, white=256)), MOVIE[:80] / 300
    with pytest.raises(RetinaError, match="--black"):
        model.predict(dark)
    black = model.predict(np.zeros_like(dark))
    np.testing.assert_allclose(model.predict(dark, black=0, white=256), black, rtol=0.05)


def test_a_model_of_bytes_converts_or_refuses_every_other_scale():
    model = fitted(imported(MOVIE, COUNTS, 30))
    expected = model.predict(MOVIE[:80])
    for same in (CONTRAST[:80], MOVIE[:80] / 255, MOVIE[:80].astype(np.uint16)):
        np.testing.assert_allclose(model.predict(same), expected, rtol=1e-4)
    mask, stream = (MOVIE[:80] > 127).astype(np.uint8), model.stream()
    for other in (3 * CONTRAST, MOVIE.astype(np.uint16) * 16, mask):
        with pytest.raises(RetinaError, match="--black"):
            model.predict(other)
    with pytest.raises(RetinaError, match="--black"):
        list(map(stream, mask))
    colour = np.stack([255 - MOVIE[:80], MOVIE[:80], MOVIE[80:160]], axis=-1)
    for layout in (colour, np.moveaxis(colour, -1, 1)):
        np.testing.assert_allclose(model.predict(layout, channel=1), expected, rtol=1e-4)
        with pytest.raises(RetinaError, match="--channel"):
            model.predict(layout)


def test_noise_with_other_extremes_is_not_rescaled():
    noise = RANDOM.normal(size=MOVIE.shape).astype(np.float32)
    model, other = fitted(imported(noise, COUNTS, 30)), noise.clip(-3, 3)
    rates = model.predict(imported(other, COUNTS, 30, name="other"))
    np.testing.assert_allclose(rates, model.predict(other), rtol=1e-6)


def test_a_hyperstack_keeps_its_channels():
    movie = np.stack([MOVIE[:60], MOVIE[60:120]], axis=1)
    tifffile.imwrite("a.tif", movie, imagej=True, metadata={"axes": "TCYX"})
    frames = imported("a.tif", COUNTS[:60], 30).frames[:]
    np.testing.assert_array_equal(frames, np.moveaxis(movie, 1, -1))


def test_masked_responses_are_unknown():
    responses = imported(MOVIE, np.ma.masked_equal(COUNTS.astype(int), 3), 30).responses[:]
    np.testing.assert_array_equal(responses, np.where(COUNTS == 3, np.nan, COUNTS))


def test_a_column_of_times_is_no_cell():
    with pytest.raises(RetinaError, match=r"Cell 0 .* column of times"):
        imported(MOVIE, np.column_stack([ONSETS, COUNTS]), 30)


@pytest.mark.parametrize(("repeats", "axes"), [(3, (0, 1, 2)), (5, (1, 2, 0))])
def test_repeats_follow_the_order_of_the_training(repeats, axes):
    counts = RANDOM.poisson(2, (repeats, 100, 3))
    recording = imported(MOVIE[100:], COUNTS[100:], 30, MOVIE[:100], counts.transpose(axes))
    np.testing.assert_array_equal(recording.repeats, counts)


@pytest.mark.parametrize("white", [1, 255])
def test_noise_that_overshoots_keeps_its_scale(white):
    noise = white * RANDOM.normal(0.5, 0.17, MOVIE.shape)
    model = fitted(recording := imported(noise, COUNTS, 30))
    assert recording.levels == (0, white)
    expected = model.predict(MOVIE[:80] / 255 * white)
    np.testing.assert_allclose(model.predict(MOVIE[:80]), expected, rtol=1e-4)
    fade, stream = noise[:80] * np.linspace(0, 1, 80)[:, None, None] ** 2, model.stream()
    np.testing.assert_allclose(list(map(stream, fade)), model.predict(fade), rtol=1e-3)
    with pytest.raises(RetinaError, match="--black"):
        model.predict(noise - white / 2)


def test_a_model_of_unit_variance_takes_weaker_contrast_as_it_is():
    model = fitted(imported(RANDOM.normal(size=MOVIE.shape), COUNTS, 30))
    black, white = model.levels
    expected = model.predict(CONTRAST[:80], black=black, white=white)
    np.testing.assert_array_equal(model.predict(CONTRAST[:80]), expected)


def test_raw_fluorescence_is_not_taken_for_spikes():
    with pytest.raises(RetinaError, match="--units trace"):
        import_recording("r", MOVIE, RANDOM.poisson(300, (3000, 2)), 30)
