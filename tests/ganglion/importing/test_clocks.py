import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refusal, retina

from retina_cli import Recording, RetinaError, import_recording, import_spikes
from retina_cli.ganglion.importing.onsets import match_onsets
from retina_cli.ganglion.importing.summary import summarise

RANDOM = np.random.default_rng(0)
ONSETS = 20 + np.arange(600) / 30 + RANDOM.normal(0, 2e-4, 600)
MOVIE = RANDOM.integers(0, 256, (3000, 6, 7), np.uint8)
# Each cell answers one pixel two frames later.
COUNTS = RANDOM.poisson(np.roll(MOVIE[:, 2, :5] / 128, 2, axis=0))
SECONDS = {"spike_unit": "s", "frame_unit": "s"}


def matched(times, frames=600):
    return match_onsets(times, 1, frames, "onsets").times[0]


def trains(offset=0.0):
    return [(np.repeat(np.arange(3000), cell) + 0.5) / 30 + offset for cell in COUNTS.T]


@given(st.integers(1, 597), st.floats(0.05, 0.95))
def test_a_spurious_trigger_is_dropped(frame, share):
    extra = ONSETS[frame] + share * (ONSETS[frame + 1] - ONSETS[frame])
    np.testing.assert_array_equal(matched(np.insert(ONSETS, frame + 1, extra)), ONSETS)


@given(st.sets(st.integers(1, 298), min_size=1, max_size=4))
def test_missed_triggers_are_filled_in(halves):
    given = np.delete(ONSETS, [2 * half for half in halves])
    np.testing.assert_allclose(matched(given), ONSETS, atol=2e-3, rtol=0)


def test_a_spurious_and_a_missed_trigger_do_not_cancel():
    given = np.sort(np.append(np.delete(ONSETS, 400), ONSETS[100] + 0.015))
    np.testing.assert_allclose(matched(given), ONSETS, atol=2e-3, rtol=0)


def test_one_more_trigger_marks_the_end_or_the_start():
    np.testing.assert_array_equal(matched(ONSETS, 599), ONSETS[:-1])
    np.testing.assert_array_equal(matched(np.append(17.0, ONSETS)), ONSETS)


def test_a_gap_that_explains_too_little_is_refused_with_its_frame():
    with pytest.raises(RetinaError, match=r"596 times for 600 frames. After frame 299, at 29.9"):
        matched(np.delete(ONSETS, 300)[:-3])


def test_a_forgotten_offset_is_refused_with_the_seconds():
    onsets = np.arange(3000) / 30
    with pytest.raises(RetinaError, match=r"first 41.* add about -41.* to --clock-offset"):
        import_spikes("r", MOVIE, trains(41), onsets, **SECONDS)
    recording = Recording(
        import_spikes("r", MOVIE, trains(41), onsets, clock_offset=-41, **SECONDS)
    )
    np.testing.assert_array_equal(recording.responses[:], COUNTS)
    assert recording.facts.lag_s == pytest.approx(2 / 30)


def test_the_end_that_was_not_recorded_is_unknown():
    early = [train[train < 70] for train in trains()]
    path = import_spikes("r", MOVIE, early, np.arange(3000) / 30, partial=True, **SECONDS)
    responses = Recording(path).responses[:]
    np.testing.assert_array_equal(responses[:2100], COUNTS[:2100])
    assert np.isnan(responses[2100:]).all()


@pytest.mark.parametrize("shift", [-200, -9, 6, 9, 45])
def test_a_shift_is_given_and_its_advice_mends_it(shift):
    shifted = np.roll(COUNTS, shift, axis=0)
    line = summarise(Recording(import_recording("r", MOVIE, shifted, 30)))[-1]
    assert line.startswith("MISALIGNED") and f"({shift + 2:+} frames)" in line
    assert "--clock-offset" in refusal("train --model ln --data r")
    offset = float(re.search(r"by about (\S+)\.$", line)[1])
    mended = Recording(import_recording("mended", MOVIE, shifted, 30, clock_offset=offset))
    np.testing.assert_array_equal(mended.responses[300:-300], COUNTS[300:-300])


def test_a_slow_cell_may_answer_as_late_as_a_wrong_clock():
    course = np.hanning(13)[1:-1]
    drive = sum(
        weight * np.roll(MOVIE[:, 2, :5] / 64 - 2, 6 + n, 0) for n, weight in enumerate(course)
    )
    counts = np.random.default_rng(0).poisson(np.exp(drive / 4))
    line = summarise(Recording(import_recording("r", MOVIE, counts, 30)))[-1]
    assert re.fullmatch(r"Alignment: .* after (333|367|400) ms\.", line)


@pytest.mark.parametrize("seed", range(4))
def test_drifting_cells_that_ignore_the_movie_are_not_called_misaligned(seed):
    random = np.random.default_rng(seed)
    drift = random.normal(0, 0.02, (3000, 1, 1)).cumsum(axis=0)
    counts = random.poisson(np.exp(random.normal(0, 0.02, (3000, 5)).cumsum(axis=0)))
    path = import_recording("r", MOVIE / 255 + drift, counts, 30)
    assert Recording(path).facts.lag_s is None


def test_the_overview_is_drawn(tmp_path):
    import_recording("r", MOVIE, COUNTS, 30)
    retina("plot recording r -o overview.svg")
    assert "the responses follow the movie after 67 ms" in (tmp_path / "overview.svg").read_text()


def test_a_slip_on_the_way_is_caught():
    slipped = np.concatenate([COUNTS[:1900], COUNTS[1901:], COUNTS[:1]])
    recording = Recording(import_recording("r", MOVIE, slipped, 30))
    assert recording.facts.slips_s == {"end": pytest.approx(-1 / 30)}
    assert "the end are shifted by -0.0333 s" in refusal("train --model ln --data r")


def test_a_test_clip_has_its_own_check():
    sources = MOVIE[:2700], COUNTS[:2700], 30, MOVIE[2700:]
    assert Recording(import_recording("right", *sources, COUNTS[2700:])).facts.slips_s == {}
    late = Recording(import_recording("late", *sources, COUNTS[2670:2970]))
    assert late.facts.slips_s == {"test": pytest.approx(1)}
    retina("train --model ln --data right --steps 3")
    assert "the test clip are shifted by +1 s" in refusal("eval runs/ln --data late")


def test_a_dropout_is_unknown():
    cut = [train[(train < 40) | (train > 70)] for train in trains()]
    responses = Recording(import_spikes("r", MOVIE, cut, np.arange(3000) / 30, **SECONDS)).responses
    assert np.isnan(responses[1201:2099]).all()
    np.testing.assert_array_equal(responses[:1200], COUNTS[:1200])
    np.testing.assert_array_equal(responses[2100:], COUNTS[2100:])


def test_one_movie_shown_three_times():
    onsets = np.arange(3000).reshape(3, 1000) / 30
    recording = Recording(import_spikes("r", MOVIE[:1000], trains(), onsets, **SECONDS))
    np.testing.assert_array_equal(recording.frames[:], np.tile(MOVIE[:1000], (3, 1, 1)))
    np.testing.assert_array_equal(recording.responses[:], COUNTS)


@pytest.mark.parametrize("blank", [np.s_[:300], np.s_[1200:1600], np.s_[2600:]])
def test_silence_before_a_blank_screen_is_silence(blank):
    movie, counts = MOVIE.copy(), COUNTS.copy()
    movie[blank], counts[blank] = 128, 0
    times = [(np.repeat(np.arange(3000), cell) + 0.5) / 30 for cell in counts.T]
    path = import_spikes("r", movie, times, np.arange(3000) / 30, **SECONDS)
    np.testing.assert_array_equal(Recording(path).responses[:], counts)
