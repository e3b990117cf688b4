"""Whole commands: wall time and peak memory, first with an empty cache and then with a warm one."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import islice
from pathlib import Path

import av
import numpy as np
from measure import report
from PIL import Image

RETINA = Path(sys.executable).with_name("retina")
VIDEO_FRAMES = 6000


def run(case: str, *commands: str) -> None:
    start, peak = time.perf_counter(), 0
    for command in commands:
        process = subprocess.Popen([RETINA, *command.split()], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"retina {command} failed")
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    report({"case": case, "wall": time.perf_counter() - start, "peak_gb": peak / 1e9})


def make_inputs() -> None:
    random = np.random.default_rng(0)
    np.save("stimulus.npy", random.uniform(-3, 3, 81))
    np.save("many.npy", random.integers(256, size=(100_000, 28, 28), dtype=np.uint8))
    Image.fromarray(random.integers(256, size=(480, 640), dtype=np.uint8)).save("picture.png")
    Path("records.jsonl").write_text('{"model": "a", "r": 0.5}\n{"model": "b", "r": 0.6}\n')
    with (
        av.open("testsrc2=size=640x480", format="lavfi") as source,
        av.open("video.mp4", "w") as out,
    ):
        stream = out.add_stream("libx264", 25, {"preset": "veryfast"}, width=640, height=480)
        for frame in islice(source.decode(video=0), VIDEO_FRAMES):
            frame.pict_type = av.video.frame.PictureType.NONE  # Or each would be a key frame.
            out.mux(stream.encode(frame))
        out.mux(stream.encode())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["RETINA_CACHE"] = str(Path(folder) / "cache")
        make_inputs()
        run("cold: gen-pairs, train cinn, eval", "gen-pairs", "train --model cinn", "eval --table")
        scoring = [f"{command} runs/cfc --table" for command in ("eval", "robustness", "timing")]
        run(
            "cold: synth, train cfc, eval, robustness, timing",
            "synth",
            "train --model cfc",
            *scoring,
        )
        run("train e2e --exact", "train --model e2e --exact")
        run("--help", "--help")
        run("info", "info runs/cinn")
        run("table", "table records.jsonl")
        run("simulate one stimulus", "simulate stimulus.npy -o percept.npy")
        for model in ("cinn", "e2e"):
            run(f"encode one picture, {model}", f"encode runs/{model} picture.png -o {model}.npy")
        run("encode 100,000 pictures, e2e", "encode runs/e2e many.npy -o many-stimuli.npy")
        run(
            f"encode {VIDEO_FRAMES:,} frames of 640x480, e2e",
            "encode runs/e2e video.mp4 -o video.npy",
        )


if __name__ == "__main__":
    main()
