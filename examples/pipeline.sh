#!/usr/bin/env bash
# Pairs, a cINN and its scores in one pipe. Each command prints what the next one reads.
set -euo pipefail

retina gen-pairs --n "${PAIRS:-250k}" --resolution "${RESOLUTION:-28}" |
    retina train --model cinn --data - "$@" |
    retina eval - --baseline |
    retina table
