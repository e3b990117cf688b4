#!/usr/bin/env bash
# Encoders for the example Argus II, trained on ten photographs, and scored on eight others and on
# the letters of a font. The photographs come with scikit-image. Writes in the working folder.
set -euo pipefail
patient=$(dirname "$0")/../examples/patients/argus2.toml

python - <<'PYTHON'
import shutil
import string
from pathlib import Path

import skimage.data
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

folders = {
    "photos": "brick cell clock_motion coins grass gravel hubble_deep_field ihc moon page",
    "unseen": "astronaut camera chelsea coffee horse motorcycle_left retina rocket",
    "letters": "",
}
for folder, names in folders.items():
    Path(folder).mkdir(exist_ok=True)
    for name in names.split():
        shutil.copy(next(Path(skimage.data.__file__).parent.glob(f"{name}.*")), folder)
font = ImageFont.truetype(findfont("DejaVu Sans:bold"), 80)
for letter in string.ascii_uppercase:
    image = Image.new("L", (112, 112))
    ImageDraw.Draw(image).text((56, 56), letter, 255, font, anchor="mm")
    image.save(f"letters/{letter}.png")
PYTHON

retina gen-pairs --patient "$patient" >&2
for model in down linear cinn e2e solver; do
    retina train --model $model --targets photos >&2
done
retina train --model solver --exact --targets photos -o runs/solver-exact >&2
for targets in unseen letters; do
    retina eval --targets $targets --baseline --optimum
done | retina table

# How far the solver is from the optimum, for every example.
for patient in "$(dirname "$patient")"/*.toml; do
    run=examples/$(basename -s .toml "$patient")
    retina train --model solver --exact --patient "$patient" --targets photos -o "$run" >&2
    for targets in unseen letters; do
        retina eval "$run" --targets $targets --optimum
    done
done | retina table
