#!/usr/bin/env bash
# down, e2e and solver for the paper's patient and for each example, on digits, under every fault.
# Arguments name the patients to take. Writes in the working folder.
set -euo pipefail
examples=$(dirname "$0")/../examples/patients

for name in ${*:-paper $(basename -s .toml "$examples"/*.toml)}; do
    patient=$([ "$name" = paper ] && echo paper || echo "$examples/$name.toml")
    for model in down e2e solver; do
        retina train --model $model --patient "$patient" -o "runs/$name-$model"
    done | retina robustness -
done
