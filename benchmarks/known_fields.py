"""How often `fields` is right about random made-up cells, and how often it invents a field.

The cells are those of `tests/known_cells.py`, which must be on the path. They watch noise or
natural scenes at 5 to 120 Hz. Arguments, all optional: the first seed, and models to try as well.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import known_cells
import numpy as np

from retina_cli import import_recording, train
from retina_cli.ganglion.analysis.sources import FieldSource

RATES, SHAPE, RECORDINGS, DEAF_CELLS = (5, 15, 30, 60, 120), (20, 24), 25, 8


def main(first_seed: str = "2000", *models: str) -> None:
    errors, invented = defaultdict(list), defaultdict(list)
    for number in range(RECORDINGS):
        random, rate = np.random.default_rng(int(first_seed) + number), RATES[number % len(RATES)]
        frames = rate * (900 if rate < 20 else 400)
        if number % 2:
            movie = known_cells.natural(random, frames, SHAPE, rate)
        else:
            movie = known_cells.noise(random, frames, SHAPE)
        cells = [known_cells.known_cell(random, movie, rate, link) for link in known_cells.LINKS]
        counts = [random.poisson(cell.rate) for cell in cells]
        counts += [known_cells.deaf_cell(random, frames, rate) for _ in range(DEAF_CELLS)]
        with tempfile.TemporaryDirectory() as folder:
            data = import_recording(
                Path(folder, "cells"), movie, np.column_stack(counts), rate, trust_clocks=True
            )
            runs = {model: train(model, Path(folder, model), data=data) for model in models}
            for source, path in ({"recording": data} | runs).items():
                (measured,) = FieldSource.open(path, None, None, "cpu", only_one=True)
                fields = [each.field for each in measured.fields.cells]
                invented[source] += [field is not None for field in fields[len(cells) :]]
                for cell, field in zip(cells, fields, strict=False):
                    errors[source].append(
                        (
                            field.polarity != cell.polarity,
                            abs(field.sigma_pixels / cell.sigma - 1),
                            round(abs(field.peak_ms - cell.peak_ms) * rate / 1000),
                        )
                        if field
                        else (True, np.inf, np.inf)
                    )
    for source, rows in errors.items():
        wrong, size, latency = np.transpose(rows)
        record = {
            "source": source,
            "known_cells": len(rows),
            "wrong_polarity": int(wrong.sum()),
            "median_size_error": float(np.median(size)),
            "sizes_15_percent_off": int((size > 0.15).sum()),
            "latencies_2_bins_off": int((latency > 1).sum()),
            "deaf_cells": len(invented[source]),
            "invented_fields": sum(invented[source]),
        }
        print(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
