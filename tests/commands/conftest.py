from pathlib import Path

import numpy as np
import pytest

TEXTS = {
    "argus.toml": 'implant = "ArgusI"',
    "round.toml": 'model = "scoreboard"\nrows = 2\ncols = 2',
    "pulsed.toml": 'model = "biphasic"\nrows = 2\ncols = 2\nthresholds_ua = 40',
    "stimuli.csv": "A1,A2,B1,B2\n" + "1,0.5,0,2\n" * 3,
    "shapes.csv": "electrode,x_deg,y_deg,area_deg2,elongation,orientation_deg\n"
    "A1,-1,1,6,1.2,40\nA2,1,1,7,1.1,-10\nB1,-1,-1,6.5,1.1,80",
    "ratings.csv": "electrode,amplitude,frequency_hz,phase_ms,brightness,size\n"
    "A1,60,20,0.45,8,1\nA1,160,40,0.45,15,3\nB2,80,20,0.45,10,1.5",
    "spikes.csv": "unit,time_s\n" + "".join(f"{n % 2},{n / 20}\n" for n in range(39)),
    "records.jsonl": '{"model": "a", "r": 0.5}\n' * 200,
    "study.toml": 'model = "ln"\n[fixed]\nsteps = 2\n[grid]\nhistory = [3, 4]',
}


@pytest.fixture
def lab(pairs, recording, trained):
    """A working folder with a small input of every kind."""
    for name in ("down", "solver", "cinn", "ln"):
        Path(name).symlink_to(trained(name))
    Path("pairs").symlink_to(pairs)
    Path("recording").symlink_to(recording)
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    random = np.random.default_rng(0)
    np.save("stimuli.npy", random.random((50, 81)))
    np.save("few.npy", random.random((2, 9, 9)))
    np.save("movie.npy", random.integers(256, size=(60, 26, 30), dtype=np.uint8))
    np.save("counts.npy", np.ones((60, 2)))
